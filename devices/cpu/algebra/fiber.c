#include "devices/cpu/algebra/fiber.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define FOR_ASAN(call) call
#else
#define FOR_ASAN(call)
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define FOR_TSAN(call) call
#else
#define FOR_TSAN(call)
#endif

// The stack is mapped and not counted, as a thread's is. The calls touch under a tenth of it.
enum { STACK_BYTES = 4 << 20, GUARD_BYTES = 1 << 20, SPARE_STACKS = 16 };

struct td_fiber {
  ucontext_t own, caller;
  void (*function)(void *context);
  void *context;
  char *mapping;
  bool has_returned;
  // For the sanitizers, which must be told of each change of stack.
  const void *caller_stack;
  size_t caller_stack_bytes;
  void *own_frames, *caller_frames;
};

// A new stack costs as much as a small decomposition.
static _Atomic(char *) spares[SPARE_STACKS];

static char *take_stack(void) {
  for (size_t i = 0; i < SPARE_STACKS; i++) {
    char *spare = atomic_exchange(&spares[i], NULL);
    if (spare) return spare;
  }
  char *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  madvise(mapping, GUARD_BYTES + STACK_BYTES, MADV_NOHUGEPAGE);
  if (mprotect(mapping + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) == 0) return mapping;
  munmap(mapping, GUARD_BYTES + STACK_BYTES);
  return NULL;
}

static void give_back(char *mapping) {
  FOR_ASAN(ASAN_UNPOISON_MEMORY_REGION(mapping + GUARD_BYTES, STACK_BYTES));
  for (size_t i = 0; mapping && i < SPARE_STACKS; i++) mapping = atomic_exchange(&spares[i], mapping);
  if (mapping) munmap(mapping, GUARD_BYTES + STACK_BYTES);
}

// makecontext cannot portably pass a pointer.
static _Thread_local td_fiber *entering;

static void enter(void) {
  td_fiber *fiber = entering;
  FOR_ASAN(__sanitizer_finish_switch_fiber(NULL, &fiber->caller_stack, &fiber->caller_stack_bytes));
  fiber->function(fiber->context);
  fiber->has_returned = true;
  td_fiber_pause(fiber);
}

static void prepare_context(td_fiber *fiber) {
  getcontext(&fiber->own);
  fiber->own.uc_stack = (stack_t){.ss_sp = fiber->mapping + GUARD_BYTES, .ss_size = STACK_BYTES};
  makecontext(&fiber->own, enter, 0);
  FOR_ASAN(fiber->own.uc_stack = (stack_t){0});  // Or it would clear its records of the stack at each switch.
  FOR_TSAN(fiber->own_frames = __tsan_create_fiber(0));
}

td_status td_fiber_create(void (*function)(void *context), void *context, td_fiber **fiber) {
  td_fiber *made = malloc(sizeof *made);
  char *mapping = made ? take_stack() : NULL;
  if (!mapping) {
    free(made);
    return td_out_of_memory();
  }
  *made = (td_fiber){.function = function, .context = context, .mapping = mapping};
  prepare_context(made);
  *fiber = made;
  return NULL;
}

void td_fiber_destroy(td_fiber *fiber) {
  FOR_TSAN(__tsan_destroy_fiber(fiber->own_frames));
  give_back(fiber->mapping);
  free(fiber);
}

bool td_fiber_resume(td_fiber *fiber) {
  if (fiber->has_returned) return true;
  entering = fiber;
  FOR_TSAN(fiber->caller_frames = __tsan_get_current_fiber());
  FOR_TSAN(__tsan_switch_to_fiber(fiber->own_frames, 0));
  FOR_ASAN(__sanitizer_start_switch_fiber(&fiber->caller_frames, fiber->mapping + GUARD_BYTES, STACK_BYTES));
  swapcontext(&fiber->caller, &fiber->own);
  FOR_ASAN(__sanitizer_finish_switch_fiber(fiber->caller_frames, NULL, NULL));
  return fiber->has_returned;
}

void td_fiber_pause(td_fiber *fiber) {
  FOR_TSAN(__tsan_switch_to_fiber(fiber->caller_frames, 0));
  FOR_ASAN(__sanitizer_start_switch_fiber(fiber->has_returned ? NULL : &fiber->own_frames, fiber->caller_stack,
                                          fiber->caller_stack_bytes));
  swapcontext(&fiber->own, &fiber->caller);
  FOR_ASAN(__sanitizer_finish_switch_fiber(fiber->own_frames, &fiber->caller_stack, &fiber->caller_stack_bytes));
}
