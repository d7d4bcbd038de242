// When each buffer holds something that is still needed.
#pragma once

#include "compiler/plan/draft.h"

// Step t reads at moment 2t and writes at moment 2t + 1. Both ends are included.
typedef struct td_span {
  size_t first, last;
} td_span;

// Sorted, with gaps between them.
typedef struct td_lifetime {
  td_span *items;
  size_t count, capacity;
} td_lifetime;

// By buffer id. Constants get none, and of the parameters only those in `aliases`. Also numbers the steps.
td_lifetime *td_find_lifetimes(td_plan_draft *draft, const td_alias *aliases, size_t alias_count);
bool td_lifetimes_overlap(const td_lifetime *a, const td_lifetime *b);
// Leaves `other` empty.
void td_join_lifetimes(td_arena *arena, td_lifetime *into, td_lifetime *other);
