// What a child process may ask of the system once it has read anything from a user.
#pragma once

#include "core/base/status.h"

// The process can then compute, start threads and use the descriptors that it has or is sent. It can open no file or
// socket, start no program and reach no other process.
TD_MUST_USE td_status td_enter_sandbox(void);
// The same, but that it may also accept on the sockets that it is sent, and wait for many at once. It still cannot
// bind, listen or connect.
TD_MUST_USE td_status td_enter_job_sandbox(void);
// The same, but that it may do what NVIDIA's driver needs: read the system's libraries and the kernel's descriptions,
// and use the GPUs' device files. Call it before any thread has started. `runtime_folder` has more libraries.
// With `has_peers` it may also do what NCCL needs: use TCP sockets that it is sent, and files in /dev/shm.
TD_MUST_USE td_status td_enter_gpu_sandbox(const char *runtime_folder, bool has_peers);
