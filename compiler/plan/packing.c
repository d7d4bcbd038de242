#include "compiler/plan/packing.h"

#include <stdlib.h>
#include <string.h>

enum {
  ALIGNMENT = 64,
  LEAST_LODGED_BYTES = 64 << 10,  // Smaller temporaries are better off together.
  MOST_LENT_RESULTS = 256,        // Each temporary may search them all.
};

typedef struct gap {
  int64_t offset, bytes;
} gap;

// Memory that temporaries can be put in.
typedef struct region {
  const td_planned_buffer *result;  // NULL for the working memory, whose last gap has no end.
  size_t end_step;                  // Its own contents begin here.
  TD_VECTOR(gap) gaps;              // Sorted by offset.
} region;

typedef struct packer {
  td_plan_draft *draft;
  const td_lifetime *lifetimes;
  region working;
  TD_VECTOR(region) results;
} packer;

// ---- Gaps ----

static void remove_gap(region *r, size_t i) {
  memmove(&r->gaps.items[i], &r->gaps.items[i + 1], (--r->gaps.count - i) * sizeof(gap));
}

// NULL if none is large enough.
static gap *find_best_fit(const region *r, int64_t bytes) {
  gap *best = NULL;
  for (size_t i = 0; i < r->gaps.count && (!best || best->bytes != bytes); i++) {
    gap *g = &r->gaps.items[i];
    if (g->bytes >= bytes && (!best || g->bytes < best->bytes)) best = g;
  }
  return best;
}

static int64_t take(region *r, gap *chosen, int64_t bytes) {
  int64_t offset = chosen->offset;
  *chosen = (gap){offset + bytes, chosen->bytes - bytes};
  if (!chosen->bytes) remove_gap(r, (size_t)(chosen - r->gaps.items));
  return offset;
}

static void join_with_next(region *r, size_t i) {
  if (i + 1 == r->gaps.count || r->gaps.items[i].offset + r->gaps.items[i].bytes != r->gaps.items[i + 1].offset) return;
  r->gaps.items[i].bytes += r->gaps.items[i + 1].bytes;
  remove_gap(r, i + 1);
}

static void give_back(td_arena *arena, region *r, gap freed) {
  TD_PUSH(arena, &r->gaps, freed);
  size_t i = r->gaps.count - 1;
  for (; i > 0 && r->gaps.items[i - 1].offset > freed.offset; i--) r->gaps.items[i] = r->gaps.items[i - 1];
  r->gaps.items[i] = freed;
  join_with_next(r, i);
  if (i > 0) join_with_next(r, i - 1);
}

// ---- Placing ----

static int64_t padded_bytes(const td_planned_buffer *buffer) {
  return TD_ROUND_UP(buffer->buffer.bytes, ALIGNMENT);
}

static size_t first_step(const packer *p, const td_planned_buffer *buffer) {
  return p->lifetimes[buffer->buffer.id].items[0].first / 2;
}

static size_t last_step(const packer *p, const td_planned_buffer *buffer) {
  const td_lifetime *lifetime = &p->lifetimes[buffer->buffer.id];
  return lifetime->items[lifetime->count - 1].last / 2;
}

static bool is_in_use(const packer *p, const td_planned_buffer *buffer, Td__Slice__Space space) {
  return buffer->space == space && !buffer->same_as && p->lifetimes[buffer->buffer.id].count && buffer->buffer.bytes;
}

static int compare_sizes(const void *a, const void *b) {
  const kir_buffer *left = &((const region *)a)->result->buffer, *right = &((const region *)b)->result->buffer;
  if (left->bytes != right->bytes) return left->bytes > right->bytes ? -1 : 1;
  return (left->id > right->id) - (left->id < right->id);
}

// One that may be given an argument's memory has none to lend.
static void list_lent_results(packer *p) {
  td_plan_draft *draft = p->draft;
  bool *is_reusable = TD_NEW(draft->arena, bool, draft->buffers.count);
  for (size_t i = 0; i < draft->reusable.count; i++) is_reusable[draft->reusable.items[i].result_leaf] = true;
  for (size_t id = 0; id < draft->buffers.count; id++) {
    const td_planned_buffer *buffer = draft->buffers.items[id];
    if (!is_in_use(p, buffer, TD__SLICE__SPACE__RESULT) || is_reusable[buffer->index]) continue;
    if (buffer->buffer.bytes < LEAST_LODGED_BYTES) continue;
    region lent = {buffer, first_step(p, buffer)};
    give_back(draft->arena, &lent, (gap){0, buffer->buffer.bytes});
    TD_PUSH(draft->arena, &p->results, lent);
  }
  if (p->results.count) qsort(p->results.items, p->results.count, sizeof(region), compare_sizes);
  p->results.count = TD_MIN(p->results.count, MOST_LENT_RESULTS);
}

// The working memory grows only if no result has room. Of those, it takes the one that would be lost soonest.
static region *choose_region(packer *p, const td_planned_buffer *buffer) {
  int64_t bytes = padded_bytes(buffer);
  region *chosen = &p->working;
  if (bytes < LEAST_LODGED_BYTES || find_best_fit(chosen, bytes)->offset + bytes <= p->draft->temp_bytes) return chosen;
  for (size_t i = 0; i < p->results.count; i++) {
    region *r = &p->results.items[i];
    if (r->end_step > last_step(p, buffer) && r->end_step < chosen->end_step && find_best_fit(r, bytes)) chosen = r;
  }
  return chosen;
}

static region *place(packer *p, td_planned_buffer *buffer) {
  region *r = choose_region(p, buffer);
  int64_t bytes = padded_bytes(buffer);
  buffer->offset = take(r, find_best_fit(r, bytes), bytes);
  if (r->result) {
    buffer->space = TD__SLICE__SPACE__RESULT;
    buffer->index = r->result->index;
  } else {
    buffer->is_placed = true;
    p->draft->temp_bytes = TD_MAX(p->draft->temp_bytes, buffer->offset + bytes);
  }
  return r;
}

td_status td_pack_temporaries(td_plan_draft *draft, bool reuse) {
  const int64_t most_bytes = INT64_C(1) << 61;
  packer p = {draft, draft->lifetimes, {.end_step = SIZE_MAX}};
  give_back(draft->arena, &p.working, (gap){0, INT64_MAX});
  if (reuse) list_lent_results(&p);
  typedef TD_VECTOR(td_planned_buffer *) buffer_list;
  buffer_list *born = TD_NEW(draft->arena, buffer_list, draft->steps.count);
  buffer_list *dead = TD_NEW(draft->arena, buffer_list, draft->steps.count);
  for (size_t id = 0; id < draft->buffers.count; id++) {
    td_planned_buffer *buffer = draft->buffers.items[id];
    if (!is_in_use(&p, buffer, TD__SLICE__SPACE__TEMP)) continue;
    TD_PUSH(draft->arena, &born[first_step(&p, buffer)], buffer);
    if (reuse) TD_PUSH(draft->arena, &dead[last_step(&p, buffer)], buffer);
  }
  region **homes = TD_NEW(draft->arena, region *, draft->buffers.count);
  for (size_t t = 0; t < draft->steps.count; t++) {
    for (size_t i = 0; i < born[t].count; i++) {
      td_planned_buffer *buffer = born[t].items[i];
      if (buffer->buffer.bytes > most_bytes - draft->temp_bytes)
        return td_error(TD_RESOURCE_EXHAUSTED, "the program needs more working memory than can be addressed");
      homes[buffer->buffer.id] = place(&p, buffer);
    }
    for (size_t i = 0; i < dead[t].count; i++) {
      const td_planned_buffer *buffer = dead[t].items[i];
      give_back(draft->arena, homes[buffer->buffer.id], (gap){buffer->offset, padded_bytes(buffer)});
    }
  }
  return NULL;
}
