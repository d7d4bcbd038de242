// An executor's programs, streams and runs. Only the thread that reads calls this, each with a message.
#pragma once

#include "devices/executor/process.h"

void executor_load(td_link_message message, void *body);
void executor_unload(td_link_message message, void *body);
void executor_run(td_link_message message, void *body);
void executor_cancel(td_link_message message, void *body);
void executor_resume(td_link_message message, void *body);
void executor_close(td_link_message message, void *body);
