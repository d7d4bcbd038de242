#include <stdint.h>

typedef double real;
typedef int64_t bits;
#define KERNELS td_double_kernels
#define ZIP_FIRST_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_SECOND_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#define SWAP_PAIRS 1, 0, 3, 2, 5, 4, 7, 6
#include "devices/cpu/algebra/kernels_body.h"
