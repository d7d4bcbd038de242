// The tensor cores' instructions, and the registers that they take.
//
// One mma adds the product of 16 rows and 8 columns, each 32 bytes deep, to their sums. A lane is member number
// lane % 4 of the group lane / 4. Whatever the type, it holds:
//
//   of the rows, 4 words      rows `group` and `group + 8` at byte 4 * member, then both at 16 bytes further on
//   of the columns, 2 words   column `group` at byte 4 * member, and at 16 bytes further on
//   4 sums                    columns 2 * member and the next of row `group`, then those of row `group + 8`
#pragma once

#include "compiler/cuda/block.h"

enum { GPU_MMA_ROWS = 16, GPU_MMA_COLUMNS = 8, GPU_MMA_BYTES = 32, GPU_MMA_SUMS = 4 };

typedef struct gpu_lane {
  ll_value number, group, member;
  ll_value warp;
} gpu_lane;

gpu_lane gpu_find_lane(ll_function *f, ll_value thread);
// `type` is as kir_tensor_core_type gives it.
void gpu_multiply_fragments(ll_function *f, td_type type, const ll_value rows[4], const ll_value columns[2],
                            ll_value sums[GPU_MMA_SUMS]);
// Four squares of 8 lines of 16 bytes. Lane 8i + k gives the address of line k of square i, and words[i] is the word
// `member` of its line `group`. A transposed square is one of 8 by 8 halves.
void gpu_load_squares(ll_function *f, ll_value address, bool is_transposed, ll_value words[4]);
// Starts to copy 16 bytes from global to shared memory, past the registers. Unless `exists`, which may be NULL, they
// are zeros.
void gpu_start_copy(ll_function *f, ll_value to, ll_value from, ll_value exists);
// Those of this thread.
void gpu_await_copies(ll_function *f);
// What the tensor cores take for these f32.
ll_value gpu_round_to_tf32(ll_function *f, ll_value values);
