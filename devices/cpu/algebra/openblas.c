#include "devices/cpu/algebra/openblas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/cpu/simd/levels.h"

static const char letters[] = "sdcz", file[] = "libopenblas.so.0";
static td_fortran_function *functions[TD_LAPACK_COUNT][4];
static char failure[256];

// The library reads its settings only from the environment, which is safe to change only before there are threads.
// What a private server inherits there was meant for its program's NumPy. A build with threads must start none. Left to
// itself, the library may pick old kernels for a model of CPU that it does not know.
__attribute__((constructor)) static void configure(void) {
  setenv("OPENBLAS_NUM_THREADS", "1", true);
  setenv("OMP_NUM_THREADS", "1", true);
  __builtin_cpu_init();
  if (TD_HAS_AVX512 || TD_HAS_AVX2) setenv("OPENBLAS_CORETYPE", TD_HAS_AVX512 ? "SkylakeX" : "Haswell", true);
}

void *td_openblas_symbol(const char *name) {
  return dlsym(dlopen(file, RTLD_LAZY | RTLD_NOLOAD), name);
}

static bool find_functions(void) {
#define SPELL(real, complex) {#real, #complex},
  static const char *const names[][2] = {TD_LAPACK_FUNCTIONS(SPELL)};
  for (size_t i = 0; i < TD_LAPACK_COUNT; i++) {
    for (size_t type = 0; type < 4; type++) {
      char name[16];
      snprintf(name, sizeof name, "%c%s_", letters[type], names[i][type / 2]);
      if (!(functions[i][type] = (td_fortran_function *)td_openblas_symbol(name))) return false;
    }
  }
  return true;
}

static void load(void) {
  if (!dlopen(file, RTLD_LAZY | RTLD_LOCAL) || !find_functions()) snprintf(failure, sizeof failure, "%s", dlerror());
}

td_status td_load_openblas(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (!*failure) return NULL;
  return td_error(TD_FAILED_PRECONDITION, "linear algebra needs OpenBLAS on the server's machine: %s", failure);
}

td_fortran_function *td_lapack_function(td_lapack_name name, td_type type) {
  return functions[name][(type == TD_F64 || type == TD_C128) + 2 * (type == TD_C64 || type == TD_C128)];
}
