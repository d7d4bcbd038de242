// Vectors of TD_LEVEL bytes, of real numbers with REAL_BITS. The build sets both.
#pragma once

#include <stdint.h>
#include <string.h>

#if TD_LEVEL > 16
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define LANES (TD_LEVEL * 8 / REAL_BITS)

#if REAL_BITS == 64
typedef double real;
typedef int64_t word;
#define OF_REALS(name) name##_pd
#else
typedef float real;
typedef int32_t word;
#define OF_REALS(name) name##_ps
#endif

typedef real vector __attribute__((vector_size(TD_LEVEL)));
typedef word words __attribute__((vector_size(TD_LEVEL)));

#define LANES_2(f, a, i) f(a, i), f(a, (i) + 1)
#define LANES_4(f, a, i) LANES_2(f, a, i), LANES_2(f, a, (i) + 2)
#define LANES_8(f, a, i) LANES_4(f, a, i), LANES_4(f, a, (i) + 4)
#if LANES == 16
#define EACH_LANE(f, a) LANES_8(f, a, 0), LANES_8(f, a, 8)
#elif LANES == 8
#define EACH_LANE(f, a) LANES_8(f, a, 0)
#elif LANES == 4
#define EACH_LANE(f, a) LANES_4(f, a, 0)
#else
#define EACH_LANE(f, a) LANES_2(f, a, 0)
#endif

#define SAME(value, i) (value)
#define COUNTING(first, i) ((first) + (i))
#define BIT(first, i) ((first) << (i))

INLINE vector splat(real value) {
  return (vector){EACH_LANE(SAME, value)};
}

// Swaps the blocks of `size` lanes that lie off the diagonal.
#define KEEP_FIRST(size, i) ((i) & (size) ? (i) - (size) + LANES : (i))
#define KEEP_SECOND(size, i) ((i) & (size) ? (i) + LANES : (i) + (size))
#define SWAP_BLOCKS(rows, size)                                                       \
  UNROLLED for (int i = 0; i < LANES; i++) {                                          \
    if (i & (size)) continue;                                                         \
    vector a = (rows)[i], b = (rows)[i + (size)];                                     \
    (rows)[i] = __builtin_shufflevector(a, b, EACH_LANE(KEEP_FIRST, size));           \
    (rows)[i + (size)] = __builtin_shufflevector(a, b, EACH_LANE(KEEP_SECOND, size)); \
  }

INLINE void transpose(vector *rows){SWAP_BLOCKS(rows, 1)
#if LANES > 2
                                        SWAP_BLOCKS(rows, 2)
#endif
#if LANES > 4
                                            SWAP_BLOCKS(rows, 4)
#endif
#if LANES > 8
                                                SWAP_BLOCKS(rows, 8)
#endif
}

INLINE vector load(const real *from) {
  vector v;
  memcpy(&v, from, sizeof v);
  return v;
}

INLINE void store(real *to, vector v) {
  memcpy(to, &v, sizeof v);
}

// These two touch only the lanes whose bit is set. The others keep those of `v`.
INLINE vector load_lanes(const real *from, uint32_t bits, vector v) {
#if TD_LEVEL == 64
  return OF_REALS(_mm512_mask_loadu)(v, bits, from);
#elif TD_LEVEL == 32
  words mask = ((words){EACH_LANE(BIT, 1)} & (word)bits) != 0;
  return (vector)((words)OF_REALS(_mm256_maskload)(from, (__m256i)mask) | ((words)v & ~mask));
#else
  for (int i = 0; i < LANES; i++) v[i] = bits >> i & 1 ? from[i] : v[i];
  return v;
#endif
}

INLINE void store_lanes(real *to, uint32_t bits, vector v) {
#if TD_LEVEL == 64
  OF_REALS(_mm512_mask_storeu)(to, bits, v);
#elif TD_LEVEL == 32
  OF_REALS(_mm256_maskstore)(to, (__m256i)(((words){EACH_LANE(BIT, 1)} & (word)bits) != 0), v);
#else
  for (int i = 0; i < LANES; i++) {
    if (bits >> i & 1) to[i] = v[i];
  }
#endif
}
