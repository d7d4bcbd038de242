// The order of names in which layers.2 comes before layers.10.
#pragma once

#include "client/tensorctl/io/tensor.h"
#include "core/cli/syntax.h"

#define CTL_DIGITS "0123456789"

// As strcmp, but digits count as the number that they spell.
int ctl_compare_names(const char *a, const char *b);
void ctl_sort_names(td_strings names);
void ctl_sort_tensors(ctl_tensors tensors);

// A series from 0 or 1 must be at least this long for a shell to list it in the wrong order.
enum { CTL_SHORTEST_MISLISTED_SERIES = 10 };
// A shell's pattern lists out10.npy before out2.npy. In this copy, each stretch of at least `shortest` files that could
// have come from one pattern is in the order of its numbers, and a note on standard error says so.
td_strings ctl_mend_shell_order(td_arena *arena, td_strings paths, size_t shortest);
