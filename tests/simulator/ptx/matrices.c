// ldmatrix and mma. The fragments are those of the PTX ISA, "Warp Level Matrix Multiply-Accumulate Instructions", in
// its terms: a lane has a group, lane / 4, and a number within it, lane % 4.
#include <string.h>

#include "core/base/types.h"
#include "tests/simulator/ptx/machine.h"

enum { ROWS = 16, COLUMNS = 8, MOST_DEPTH = 32 };

// Lanes 8m to 8m + 7 have loaded the rows of matrix m.
void sim_spread_matrices(const sim_instruction *instruction, sim_row *rows) {
  uint16_t elements[4][8][8];
  for (int lane = 0; lane < SIM_LANES; lane++) {
    for (int word = 0; word < 4; word++)
      memcpy(&elements[lane / 8][lane % 8][2 * word], &rows[instruction->operands[4 + word]][lane], 4);
  }
  for (int m = 0; m < 4; m++) {
    for (int lane = 0; lane < SIM_LANES; lane++) {
      int group = lane / 4, first = lane % 4 * 2;
      uint64_t low = instruction->is_transposed ? elements[m][first][group] : elements[m][group][first];
      uint64_t high = instruction->is_transposed ? elements[m][first + 1][group] : elements[m][group][first + 1];
      rows[instruction->operands[m]][lane] = high << 16 | low;
    }
  }
}

static double as_f32(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static double element_of(td_type type, uint32_t word, int number) {
  switch (type) {
  case TD_S8: return (int8_t)(word >> 8 * number);
  case TD_BF16: return as_f32(word >> 16 * number << 16);
  case TD_F16: return td_float_decode(type, word >> 16 * number & 0xFFFF);
  default: return as_f32(word & ~UINT32_C(0x1FFF));  // TF32 does not look at the low bits.
  }
}

static uint64_t add_to(td_type type, uint32_t old, double sum) {
  if (type == TD_S8) return old + (uint32_t)(int32_t)sum;
  float total = (float)(as_f32(old) + sum);
  memcpy(&old, &total, sizeof old);
  return old;
}

void sim_multiply_matrices(const sim_instruction *instruction, sim_row *rows) {
  const uint32_t *d = instruction->operands, *a = d + 4, *b = a + 4, *c = b + 2;
  td_type type = (td_type)instruction->immediate;
  int in_word = 4 / (int)td_type_size(type), depth = 8 * in_word;
  double left[ROWS][MOST_DEPTH], right[MOST_DEPTH][COLUMNS], sums[ROWS][COLUMNS] = {0};
  for (int lane = 0; lane < SIM_LANES; lane++) {
    for (int i = 0, group = lane / 4, k = lane % 4 * in_word; i < in_word; i++, k++) {
      for (int r = 0; r < 4; r++)
        left[group + r % 2 * 8][k + r / 2 * depth / 2] = element_of(type, rows[a[r]][lane], i);
      for (int r = 0; r < 2; r++) right[k + r * depth / 2][group] = element_of(type, rows[b[r]][lane], i);
    }
  }
  for (int row = 0; row < ROWS; row++) {
    for (int k = 0; k < depth; k++) {
      for (int column = 0; column < COLUMNS; column++) sums[row][column] += left[row][k] * right[k][column];
    }
  }
  for (int lane = 0; lane < SIM_LANES; lane++) {
    uint64_t results[4];
    for (int r = 0; r < 4; r++)
      results[r] = add_to(type, rows[c[r]][lane], sums[lane / 4 + r / 2 * 8][lane % 4 * 2 + r % 2]);
    for (int r = 0; r < 4; r++) rows[d[r]][lane] = results[r];
  }
}
