// Kernels written by hand. This is compiled to an object once for each VARIANT, and loaded as a plan's code is.
#include <math.h>
#include <stdint.h>

#ifndef VARIANT
#define VARIANT 1
#endif

#define KERNEL(name)                                                                                         \
  void name(void *const *slices, int64_t first, int64_t end, __attribute__((unused)) void *scratch);         \
  void name(void *const *slices, __attribute__((unused)) int64_t first, __attribute__((unused)) int64_t end, \
            __attribute__((unused)) void *scratch)

KERNEL(write_variant) {
  *(int32_t *)slices[0] = VARIANT;
}

KERNEL(cube_root) {
  *(float *)slices[0] = cbrtf(*(float *)slices[0]);
}

#ifdef __x86_64__
typedef float four_floats __attribute__((vector_size(16), aligned(4)));
four_floats vector_sine(four_floats x) __asm__("_ZGVbN4v_sinf");

KERNEL(four_sines) {
  *(four_floats *)slices[0] = vector_sine(*(four_floats *)slices[0]);
}
#endif

// Takes 1 from a counter, adds what it was to a sum, and says whether any is left.
KERNEL(count_down) {
  int32_t *counter = slices[0];
  *(int32_t *)slices[1] += (*counter)--;
  *(uint8_t *)slices[2] = *counter > 0;
}

static void dawdle(volatile int32_t *scratch) {
  for (*scratch = 0; *scratch < 2000;) ++*scratch;
}

// Adds 1 to each tile's number, or spoils it if the scratch memory is misaligned.
KERNEL(visit) {
  for (int64_t tile = first; tile < end; tile++) {
    dawdle(scratch);
    ((int32_t *)slices[0])[tile] += (uintptr_t)scratch % 64 ? 1000 : 1;
  }
}

// Each tile's number becomes one more than that of the tile before.
KERNEL(follow) {
  int32_t *numbers = slices[0];
  for (int64_t tile = first; tile < end; tile++) {
    dawdle(scratch);
    numbers[tile] = (tile ? numbers[tile - 1] : 0) + 1;
  }
}

// Adds each tile's weight to its number. The slices are the numbers and the weights.
KERNEL(add_weights) {
  for (int64_t tile = first; tile < end; tile++) {
    dawdle(scratch);
    ((int32_t *)slices[0])[tile] += ((const int32_t *)slices[1])[tile];
  }
}

// The same for several runs, with the weights of the first. It counts its visits in a third slice.
KERNEL(add_weights_shared) {
  void *const *const *runs = (void *const *const *)slices;
  for (int i = 0; i < 4 && (!i || runs[i] != runs[0]); i++) {
    add_weights((void *[]){runs[i][0], runs[0][1]}, first, end, scratch);
    for (int64_t tile = first; tile < end; tile++) ((int32_t *)runs[i][2])[tile]++;
  }
}

KERNEL(waste) {
  (void)slices;
  for (int64_t tile = first; tile < end; tile++) dawdle(scratch);
}

#if VARIANT == 3
void defined_nowhere(void);

KERNEL(stray) {
  (void)slices;
  defined_nowhere();
}
#endif
