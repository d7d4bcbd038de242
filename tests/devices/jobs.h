// A CPU device of the test's own, and runs on it.
#pragma once

#include "devices/cpu/cpu.h"
#include "tests/devices/plans.h"

#define TEMP TD__SLICE__SPACE__TEMP
#define PARAMETER TD__SLICE__SPACE__PARAMETER
#define RESULT TD__SLICE__SPACE__RESULT
#define CONSTANT TD__SLICE__SPACE__CONSTANT
#define STEP(executable, kind, index) add_step(executable, TD__STEP__KIND__##kind, index)

extern const size_t thread_counts[3];
extern td_device *device;
extern td_completions completions;

void open_device(size_t threads);
void close_device(void);
// A command that is out has this as its `done`, and one that is back has none.
void mark_done(td_command *command);
td_status await(td_command *command);
td_status load(const Td__Executable *executable, td_program **program);
int32_t *read_back(td_buffer *buffer, size_t bytes);

// One run on a stream of its own.
typedef struct job {
  td_program *program;
  td_stream *stream;
  td_buffer *argument, *result;
  size_t bytes;
  td_run run;
} job;

// NULL `argument` means zeros.
job *start(const Td__Executable *executable, const int32_t *argument);
// These free the job.
int32_t *finish(job *self);
void cancel(job *self);
void discard(job *self);
