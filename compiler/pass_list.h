// Every step of a compile that has a name, by which it is dumped or switched off.
#pragma once

#include "compiler/options.h"

typedef struct td_named_pass {
  const char *name;
  const char *gives;  // What its dump is written in.
  bool is_optimization;
  unsigned targets;  // A bit for each td_target_kind that it is for, or 0 for all.
} td_named_pass;
typedef TD_VECTOR(td_named_pass) td_named_passes;

// Those that the options leave to run, in order.
td_named_passes td_list_passes(td_arena *arena, const td_compile_options *options);
// An error lists the choices.
TD_MUST_USE td_status td_check_pass_names(td_arena *arena, const td_compile_options *options);
