// Plans written by hand, around the kernels of kernels.c.
#pragma once

#include "core/base/shape.h"
#include "proto/executable.pb-c.h"
#include "tests/support/testing.h"

// All that these functions make lives here.
extern td_arena plan_arena;

// With one s32[words] parameter, an s32[words] result, and 64 bytes of working memory.
Td__Executable *new_executable(int variant, int64_t words);
// These return the number of what they add.
uint32_t add_kernel(Td__Executable *executable, const char *symbol, uint64_t tile_count, double tile_cost);
uint32_t add_constant(Td__Executable *executable, const void *data, size_t bytes);
uint32_t add_feed(Td__Executable *executable, const td_shape *shape, bool to_device);
// Of the parameter, with no arrays.
uint32_t add_preparation(Td__Executable *executable);

Td__Step *add_step(Td__Executable *executable, Td__Step__Kind kind, uint32_t kernel_or_feed);
void add_slice(Td__Step *step, Td__Slice__Space space, uint32_t index, uint64_t offset, uint64_t bytes);
void set_targets(Td__Step *step, td_ints targets);
