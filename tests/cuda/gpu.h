// What the tests of the cuda device share, beyond the server's harness.
#pragma once

#include "tests/server/harness.h"

#define REAL_LIBRARIES "/usr/local/cuda/lib64"

// Otherwise the GPU is real, and the tests that inject faults or trace calls are left out.
bool is_simulated(void);
// As start_server. Returns cuda:0.
uint32_t start_on_gpu(const char *const *flags);
uint32_t device_called(const char *name);
// The server's own executor for cuda:0, unless a guest's is older.
pid_t gpu_worker(void);
pid_t worker_of_gpu(int number);
// `run` may be NULL.
td_handle start_run(td_session *owner, uint32_t device, td_handle program, td_handle argument, td_future **run);
// What this command of tensorctl prints for a program on the GPU.
const char *control(const char *command, const char *program, const char *flags);

// The simulator fails once at this place, when it next passes it.
void inject(const char *fault);
// How often the simulator has passed this place, since a start with TENSORD_SIM_TRACE set.
size_t visits(const char *place);
void forget_visits(void);
size_t occurrences(const char *text, const char *words);

// From /metrics, for cuda:0. `library` may be NULL, for cuBLASLt and cuDNN together.
uint64_t library_calls(const char *library, const char *outcome);
uint64_t graph_launches(const char *outcome);

// Completes the lines of an entry computation with the computations that they call.
const char *module_of(const char *lines);
// Each turn runs `body`, which makes y from x. Both are s32[size].
const char *loop_program(int size, int turns, const char *body);
// Runs it on the GPU and on the interpreter, with arguments that are seeded whole numbers from -8 to 8.
// `tolerance` is both relative and absolute. Returns the PTX.
const char *expect_as_interpreted(const char *module, double tolerance);
const char *expect_as_interpreted_without(const char *const *passes, const char *module, double tolerance);
