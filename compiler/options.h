// What a compilation is asked for.
#pragma once

#include "compiler/target/target.h"
#include "core/base/arena.h"

typedef struct td_compile_options {
  td_target target;
  size_t disabled_pass_count;
  const char *const *disabled_passes;
  // Called with the program after each pass that is named here; "all" names every one.
  size_t dumped_pass_count;
  const char *const *dumped_passes;
  void (*dump)(void *context, const char *pass, const char *text);
  void *dump_context;
  bool verifies;                              // After each pass. A build for debugging always does.
  bool profiles;                              // See Compile.profile in service.proto. Needs `dump`.
  bool defaults_to_tf32;                      // See Compile.default_to_tf32.
  td_ints weights;                            // See Compile.weights.
  td_ints chosen_parameters, chosen_results;  // See Compile.chosen_parameters.
  const struct td_assembler *assembler;       // Without one, a GPU's plan has only PTX.
} td_compile_options;

bool td_pass_is_enabled(const td_compile_options *options, const char *pass);
bool td_passes_are_verified(const td_compile_options *options);
bool td_pass_is_dumped(const td_compile_options *options, const char *pass);
// "plan" is no pass, and "all" does not name it. See Compile.dumped_passes in service.proto.
bool td_plan_is_dumped(const td_compile_options *options);
