// Builds a finished stage again, with other expressions for its loop counters. All of it is simplified anew on the way.
#pragma once

#include "compiler/kernel/ir.h"

typedef struct kir_rewriter {
  const kir_stage *from;
  kir_stage *to;
  kir_node *counters[KIR_MAX_LOOPS];
  kir_node **done;  // By node id. Setting an entry replaces that node.
  int64_t first_accumulator;
  kir_node *part;    // If set, each buffer that has a slab gives way to it.
  kir_node *exists;  // If set, it guards each store.
} kir_rewriter;

// `to` may be NULL, for a new stage.
kir_rewriter kir_begin_rewrite(const kir_stage *from, kir_stage *to);
// Adds the loops from `first` to before `end` as they are.
void kir_keep_loops(kir_rewriter *r, size_t first, size_t end);
// NULL stays NULL.
kir_node *kir_translate(kir_rewriter *r, const kir_node *node);
// These add to those that `to` has.
void kir_translate_accumulators(kir_rewriter *r);
void kir_translate_stores(kir_rewriter *r);
// Does both, translates all else, and finishes the stage.
kir_stage *kir_finish_rewrite(kir_rewriter *r);
