#include "core/base/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// With its header, the first block is the largest that malloc keeps at hand for each thread.
enum { ALIGNMENT = 16, FIRST_BLOCK_BYTES = 1008, LARGEST_BLOCK_BYTES = 1 << 20 };

#ifdef __SANITIZE_ADDRESS__
enum { RED_ZONE_BYTES = 16 };
#else
enum { RED_ZONE_BYTES = 0 };
#endif

struct td_arena_block {
  struct td_arena_block *next;
  _Alignas(ALIGNMENT) char bytes[];
};

td_status td_arena_guard(td_arena *arena, td_status (*body)(void *context), void *context) {
  jmp_buf guard;
  jmp_buf *outer = arena->guard;
  arena->guard = &guard;
  if (setjmp(guard)) {
    arena->guard = outer;
    return td_out_of_memory();
  }
  td_status status = body(context);
  arena->guard = outer;
  return status;
}

static _Noreturn void give_up(td_arena *arena) {
  if (arena->guard) longjmp(*arena->guard, 1);
  abort();
}

static char *add_block(td_arena *arena, size_t bytes) {
  if (arena->limit && arena->bytes + bytes > arena->limit) give_up(arena);
  // calloc does not use what malloc keeps at hand.
  bool is_small = bytes <= FIRST_BLOCK_BYTES;
  struct td_arena_block *block = is_small ? malloc(sizeof *block + bytes) : calloc(1, sizeof *block + bytes);
  if (!block) give_up(arena);
  if (is_small) memset(block->bytes, 0, bytes);
  block->next = arena->blocks;
  arena->blocks = block;
  arena->bytes += bytes;
  return block->bytes;
}

void *td_arena_alloc(td_arena *arena, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) give_up(arena);
  size_t padded = (TD_MAX(bytes, 1) + RED_ZONE_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (!arena->next || padded > (size_t)(arena->end - arena->next)) {
    size_t block_bytes = TD_MIN(FIRST_BLOCK_BYTES + arena->bytes, LARGEST_BLOCK_BYTES);
    if (padded > block_bytes / 4) return add_block(arena, bytes);
    arena->next = add_block(arena, block_bytes);
    arena->end = arena->next + block_bytes;
    ASAN_POISON_MEMORY_REGION(arena->next, block_bytes);
  }
  void *memory = arena->next;
  arena->next += padded;
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
  return memory;
}

void td_arena_free(td_arena *arena) {
  while (arena->blocks) {
    struct td_arena_block *block = arena->blocks;
    arena->blocks = block->next;
    free(block);
  }
  *arena = (td_arena){.limit = arena->limit, .guard = arena->guard};
}

void *td_arena_copy(td_arena *arena, const void *items, size_t count, size_t size) {
  void *copy = td_arena_alloc(arena, count, size);
  if (count && size) memcpy(copy, items, count * size);
  return copy;
}

void *td_arena_reserve(td_arena *arena, void *items, size_t count, size_t *capacity, size_t extra, size_t size) {
  if (items && extra <= *capacity - count) return items;
  size_t wanted = TD_MAX(count + extra, 2 * *capacity + 4);
  void *moved = td_arena_alloc(arena, wanted, size);
  if (items) memcpy(moved, items, count * size);
  *capacity = wanted;
  return moved;
}

void td_text_append(td_arena *arena, td_text *text, const void *bytes, size_t size) {
  text->items = td_arena_reserve(arena, text->items, text->count, &text->capacity, size + 1, 1);
  if (size) memcpy(TD_END(*text), bytes, size);
  text->count += size;
  text->items[text->count] = '\0';
}

TD_PRINTF(3, 0) static void append_formatted(td_arena *arena, td_text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  char brief[128];
  int length = vsnprintf(brief, sizeof brief, format, again);
  va_end(again);
  if (length < 0) give_up(arena);
  if ((size_t)length < sizeof brief) {
    td_text_append(arena, text, brief, (size_t)length);
    return;
  }
  text->items = td_arena_reserve(arena, text->items, text->count, &text->capacity, (size_t)length + 1, 1);
  text->count += (size_t)vsnprintf(TD_END(*text), (size_t)length + 1, format, arguments);
}

void td_text_printf(td_arena *arena, td_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_formatted(arena, text, format, arguments);
  va_end(arguments);
}

char *td_arena_printf(td_arena *arena, const char *format, ...) {
  td_text text = {0};
  va_list arguments;
  va_start(arguments, format);
  append_formatted(arena, &text, format, arguments);
  va_end(arguments);
  return text.items;
}
