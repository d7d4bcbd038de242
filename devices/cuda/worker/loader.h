// Loading programs, finding them by name, and keeping them ready to run.
#pragma once

#include "devices/cuda/worker/program.h"

// These three are for the thread that reads the socket. The first takes the body.
void td_gpu_load(const td_link_message *message, void *body);
void td_gpu_unload(const td_link_message *message, void *body);
td_gpu_program *td_gpu_program_named(uint64_t name);

// Waits until the program can run. After success, let go of it once the run has been seen to end.
TD_MUST_USE td_status td_gpu_program_use(td_gpu_program *program, cudaStream_t stream, bool *has_run_before);
void td_gpu_program_let_go(td_gpu_program *program);
// Frees the constants and the graphs of the programs that are not in use.
void td_gpu_programs_reclaim(void);
