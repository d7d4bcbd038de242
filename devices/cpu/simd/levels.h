// The files with vector code are compiled once for each level of instructions, which is named by its vectors' bytes.
#pragma once

#define TD_INLINE __attribute__((always_inline)) static inline

// In such a file, the name that a function or an object has at the file's level.
#define TD_OF_THIS_LEVEL(name) TD_OF_LEVEL(name, TD_LEVEL)
#define TD_OF_LEVEL(name, level) TD_JOIN_LEVEL(name, level)
#define TD_JOIN_LEVEL(name, level) name##_##level

#define TD_OF_ALL_LEVELS(name) name##_64, name##_32, name##_16
#define TD_HAS_AVX512 \
  (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
#define TD_HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
// Its address.
#define TD_OF_BEST_LEVEL(name) (TD_HAS_AVX512 ? &name##_64 : TD_HAS_AVX2 ? &name##_32 : &name##_16)
