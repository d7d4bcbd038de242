// An executor's streams, and the runs and feeds on them.
#pragma once

#include "devices/remote/proxy.h"

// The device's calls.
td_status remote_open_stream(td_device *device, td_stream **stream);
void remote_close_stream(td_stream *stream);
void remote_run(td_stream *stream, td_run *run);
void remote_cancel(td_stream *stream, td_run *run);
void remote_resume(td_stream *stream, td_feed_transfer *transfer);

TD_MUST_USE td_status remote_on_stream_reply(remote_device *self, td_link_message message, const char *body);
// Call it once for each second in which the executor may work. Returns for how many a cancelled run has gone on.
uint32_t remote_count_defiance(remote_device *self);
// The executor is gone.
void remote_fail_streams(remote_device *self);
