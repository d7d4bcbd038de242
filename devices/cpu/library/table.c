#include "devices/cpu/library/table.h"

#include "devices/cpu/library/fft.h"

#define KIND(name) [TD__LIBRARY_ROUTINE__KIND__##name]
static const td_cpu_routine *const routines[] = {
    KIND(FFT) = &td_fft_routine,
    KIND(INVERSE_FFT) = &td_fft_routine,
};

const td_cpu_routine *td_find_cpu_routine(Td__LibraryRoutine__Kind kind) {
  return (size_t)kind < TD_COUNT(routines) ? routines[kind] : NULL;
}
