// What a compilation is asked for.
#pragma once

#include "core/base/arena.h"

typedef enum td_target { TD_TARGET_INTERPRETER, TD_TARGET_CPU, TD_TARGET_CUDA } td_target;

// A CPU, by LLVM's names.
typedef struct td_cpu_model {
  const char *name, *features;
  int threads;  // Work is cut for so many, which changes no result. As many may compile. 0 means 1.
} td_cpu_model;

typedef struct td_compile_options {
  td_target target;
  td_cpu_model cpu;
  int compute_capability;  // Of a GPU: 75 for sm_75.
  size_t disabled_pass_count;
  const char *const *disabled_passes;
  // Called with the program after each pass that is named here; "all" names every one.
  size_t dumped_pass_count;
  const char *const *dumped_passes;
  void (*dump)(void *context, const char *pass, const char *text);
  void *dump_context;
  bool verifies;  // After each pass. A build for debugging always does.
  bool profiles;  // See Compile.profile in service.proto. Needs `dump`.
} td_compile_options;

bool td_pass_is_enabled(const td_compile_options *options, const char *pass);
bool td_passes_are_verified(const td_compile_options *options);
bool td_pass_is_dumped(const td_compile_options *options, const char *pass);
// "plan" is no pass, and "all" does not name it. See Compile.dumped_passes in service.proto.
bool td_plan_is_dumped(const td_compile_options *options);
