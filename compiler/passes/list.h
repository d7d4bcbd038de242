// The passes that passes.c lists, and the parts of them that have files of their own.
#pragma once

#include "compiler/options.h"
#include "compiler/rewrite/emit.h"
#include "compiler/target/target.h"

td_status td_resolve_bitcasts(td_module *module);
td_status td_inline_calls(td_module *module);
td_status td_scalarize(td_module *module);
td_status td_canonicalize(td_module *module);
td_status td_simplify(td_module *module);
td_status td_fold_constants(td_module *module);
td_status td_optimize_loops(td_module *module);
td_status td_block_scans(td_module *module, const td_target *target);
td_status td_unroll_loops(td_module *module);
td_status td_add_sparsely(td_module *module);
td_status td_turn_weights(td_module *module);
td_status td_split_phases(td_module *module, const td_target *target);
td_status td_split_scatters(td_module *module, const td_target *target);
td_status td_make_products_real(td_module *module);
td_status td_split_short_rows(td_module *module);
td_status td_pad_convolutions(td_module *module);
td_status td_split_argmax(td_module *module);
td_status td_lay_out_convolutions(td_module *module, const td_target *target);
td_status td_lay_out_networks(td_module *module);
td_status td_lay_out_products(td_module *module, const td_target *target);
td_status td_merge_duplicates(td_module *module);
td_status td_remove_dead_code(td_module *module);
td_status td_narrow_barriers(td_module *module);
td_status td_order_for_memory(td_module *module, const td_target *target);
td_status td_regather_once(td_module *module, const td_target *target, bool *changes);
td_status td_recompute_once(td_module *module, const td_target *target, bool *changes);

// A rule of td_scalarize, for reduce, reduce-window and scatter.
hlo_value td_fold_by_loop(td_rewriter *r, td_instruction *instruction);

// Rules of td_simplify.
hlo_value td_simplify_elementwise(td_rewriter *r, td_instruction *instruction);
hlo_value td_simplify_movement(td_rewriter *r, td_instruction *instruction);
