// A job that makes nearly every call of the protocol, as the frames that follow Hello.
#pragma once

#include "core/base/arena.h"

// Frame number i has the id i + 1. The job publishes the names "value" and "queue", and removes them again.
typedef TD_VECTOR(td_bytes) job_frames;
job_frames make_job(td_arena *arena, uint32_t device);
// The same result from a gang on three CPU devices. It publishes nothing.
job_frames make_gang_job(td_arena *arena);
td_bytes make_hello_frame(td_arena *arena);
// The request that downloads the job's result, which is s32[4] {-11, -22, -33, -44}.
enum { JOB_DOWNLOAD_ID = 13 };
