// A pool that is freed all at once, and the containers that live in one.
#pragma once

#include <setjmp.h>

#include "core/base/status.h"

// Zero-initialize to start. Not for several threads at once.
typedef struct td_arena {
  struct td_arena_block *blocks;
  char *next, *end;
  size_t bytes;  // Taken from malloc so far.
  size_t limit;  // If not 0, asking for more than this in all is like running out of memory.
  jmp_buf *guard;
} td_arena;

// Allocation never returns NULL: it leaves for the innermost td_arena_guard, which returns RESOURCE_EXHAUSTED. So
// `body` holds nothing that the arena does not own, such as a lock, while it allocates. With no guard it aborts.
TD_MUST_USE td_status td_arena_guard(td_arena *arena, td_status (*body)(void *context), void *context);
void td_arena_free(td_arena *arena);

// Zeroed, and aligned to 16.
__attribute__((returns_nonnull)) void *td_arena_alloc(td_arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) void *td_arena_copy(td_arena *arena, const void *items, size_t count, size_t size);
__attribute__((returns_nonnull)) char *td_arena_printf(td_arena *arena, const char *format, ...) TD_PRINTF(2, 3);

#define TD_NEW(arena, T, count) ((T *)td_arena_alloc(arena, count, sizeof(T)))
#define TD_COPY(arena, T, items, count) ((T *)td_arena_copy(arena, (const void *)(items), count, sizeof(T)))

#define TD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TD_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TD_ROUND_UP(value, step) (((value) + (step) - 1) / (step) * (step))
#define TD_CONTAINER(pointer, T, member) ((T *)((char *)(pointer) - offsetof(T, member)))

// A growing array. Zero-initialize to start. Pushing may move `items`.
#define TD_VECTOR(T)        \
  struct {                  \
    T *items;               \
    size_t count, capacity; \
  }
// Past the last item. C does not allow adding 0 to the NULL of an empty vector.
#define TD_END(vector) ((vector).count ? (vector).items + (vector).count : (vector).items)
#define TD_PUSH(arena, vector, ...)                                                                                  \
  do {                                                                                                               \
    __typeof__(*(vector)->items) td_pushed = __VA_ARGS__;                                                            \
    (vector)->items = (__typeof__((vector)->items))td_arena_reserve(arena, (void *)(vector)->items, (vector)->count, \
                                                                    &(vector)->capacity, 1, sizeof td_pushed);       \
    (vector)->items[(vector)->count++] = td_pushed;                                                                  \
  } while (0)
// Returns `items`, moved if there was no room for `extra` more.
__attribute__((returns_nonnull)) void *td_arena_reserve(td_arena *arena, void *items, size_t count, size_t *capacity,
                                                        size_t extra, size_t size);

typedef struct td_bytes {
  const void *data;
  size_t size;
} td_bytes;

// A growing string. Zero-initialize to start. `items` ends in a NUL once anything has been appended.
typedef TD_VECTOR(char) td_text;
void td_text_append(td_arena *arena, td_text *text, const void *bytes, size_t size);
void td_text_printf(td_arena *arena, td_text *text, const char *format, ...) TD_PRINTF(3, 4);
