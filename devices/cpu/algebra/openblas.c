#include "devices/cpu/algebra/openblas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static const char letters[] = "sdcz";
static void *library;
static td_fortran_function *functions[TD_LAPACK_COUNT][4];
static char failure[256];

// The library reads its settings only from the environment, which is safe to change only before there are threads.
// Its builds with threads must start none. It picks kernels by the CPU's model, and so old ones for a model that is
// newer than itself.
__attribute__((constructor)) static void configure(void) {
  setenv("OPENBLAS_NUM_THREADS", "1", true);
  setenv("OMP_NUM_THREADS", "1", true);
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    setenv("OPENBLAS_CORETYPE", "SkylakeX", false);
  } else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    setenv("OPENBLAS_CORETYPE", "Haswell", false);
  }
}

void *td_openblas_symbol(const char *name) {
  return dlsym(library, name);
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
  library = dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_LOCAL);
  if (!library || !find_functions()) snprintf(failure, sizeof failure, "%s", dlerror());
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
