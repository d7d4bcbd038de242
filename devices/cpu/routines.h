// The functions of ours that compiled kernels call: the parts of sorting that do not depend on the program.
#pragma once

#include <stddef.h>

typedef struct td_routine {
  const char *name;
  void (*address)(void);
} td_routine;

extern const td_routine td_routines[];
extern const size_t td_routine_count;
