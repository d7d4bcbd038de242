// Linked into a tensord whose allocations a test can fail, through a file that both map.
#include "tests/server/failing_allocator.h"

#include "tests/server/plan_file.h"

static allocation_plan *plan;

__attribute__((constructor)) static void map_plan(void) {
  plan = take_plan(ALLOCATION_PLAN_VARIABLE, sizeof *plan);
}

static bool may_allocate(void) {
  if (!plan) return true;
  long number = ++plan->made;
  return number < plan->first_failed || number > plan->last_failed;
}

#define WRAP(name, parameters, arguments)                   \
  void *__real_##name parameters;                           \
  void *__wrap_##name parameters;                           \
  void *__wrap_##name parameters {                          \
    return may_allocate() ? __real_##name arguments : NULL; \
  }
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *memory, size_t size), (memory, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
