// The passes over HLO.
#pragma once

#include "compiler/options.h"
#include "core/hlo/graph.h"

typedef struct td_pass {
  const char *name;
  td_status (*run)(td_module *module);
  bool is_optimization;  // May be switched off.
  unsigned targets;      // A bit for each td_target_kind that it is for, or 0 for all.
  td_status (*run_for)(td_module *module, const td_target *target);  // In place of `run`.
} td_pass;

// In the order in which they run. A name may occur more than once.
extern const td_pass td_hlo_passes[];
extern const size_t td_hlo_pass_count;

// Runs the list. Whichever optimizations are off, the module then verifies and is ready for a back end:
// - No op is flagged EXPANDED but the calls that are routines, and the entry reaches every computation.
// - Each collective is one exchange.
// - The operands of an elementwise op all have its dimensions.
// - What reduce, reduce-window, scatter and sort call holds only scalar parameters and constants, elementwise ops,
//   bitcast-convert between scalars, and a tuple as its root.
// - The operands of a dot or convolution have one element type; the result may have another.
// - The entry's parameter and result shapes, and the aliases, are as they were.
TD_MUST_USE td_status td_run_hlo_passes(td_module *module, const td_compile_options *options);
