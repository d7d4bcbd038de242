#include "server/calls/run_admission.h"

#include <stdlib.h>

#include "core/base/nibbles.h"
#include "core/base/plain_text.h"
#include "server/calls/admission.h"
#include "server/calls/execution.h"

// A large run that goes ahead holds its memory for longer by that, so only one does, and only while memory is
// plentiful: without it a lone client would lose its turn between any two runs.
enum { MOST_BYTES_AHEAD = 1 << 20, PLENTY = 16 };

// What the parts on one place need of its memory.
typedef struct demand {
  td_parts parts;
  td_execution *asker;  // The first of them.
  const td_place *place;
  td_block ***reused;  // For each part.
  uint64_t bytes;      // Without the arguments that are missing.
  td_blocks arguments;
  td_survey survey;
} demand;

// ---- Donation ----

// Writes for each leaf its block if only this request can reach it, and otherwise NULL. Runs ahead of this one may
// still use the block, but they end first. Runs on other lanes need not.
static size_t find_unshared(const td_value *value, bool is_unshared, td_block **blocks) {
  is_unshared = is_unshared && value->references == 1;
  size_t count = 0;
  const td_block *block = value->block;
  if (block && (block->was_published || (block->spans_lanes && block->references > block->values))) is_unshared = false;
  if (value->shape.type != TD_TUPLE) blocks[count++] = is_unshared ? value->block : NULL;
  for (size_t i = 0; i < value->shape.tuple_size; i++) {
    count += find_unshared(value->elements[i], is_unshared, blocks + count);
  }
  return count;
}

// For each result leaf, the argument's block that it takes over, or NULL.
static td_block **choose_reused(td_request *request, const td_program *program, uint64_t *saved_bytes) {
  td_arena *scratch = td_request_scratch(request);
  td_block **unshared = TD_NEW(scratch, td_block *, program->parameter_leaf_count);
  for (size_t i = 1, count = 0; i < request->input_count; i++) {
    count +=
        find_unshared(request->inputs[i]->value, td_execution_owns_input((td_execution *)request, i), unshared + count);
  }
  td_block **reused = TD_NEW(scratch, td_block *, program->result_leaf_count);
  for (size_t i = 0; i < program->result_leaf_count; i++) {
    if (program->reusable[i] >= 0) reused[i] = unshared[program->reusable[i]];
    if (reused[i]) *saved_bytes += td_block_cost(reused[i]->bytes);
  }
  return reused;
}

// ---- Refusals ----

// Names the largest few of the arrays.
static void list_largest(td_arena *arena, td_text *text, const char *title, const td_shape *const *shapes,
                         size_t count) {
  enum { LISTED = 3 };
  const td_shape *largest[LISTED + 1] = {0};
  for (size_t i = 0; i < count; i++) {
    size_t place = LISTED, bytes = td_shape_device_bytes(shapes[i]);
    for (; place && (!largest[place - 1] || td_shape_device_bytes(largest[place - 1]) < bytes); place--) {
      largest[place] = largest[place - 1];
    }
    largest[place] = shapes[i];
  }
  for (size_t i = 0; i < LISTED && largest[i]; i++) {
    td_text_printf(arena, text, "%s %s (%s)", i ? "," : title, td_shape_brief(largest[i]).text,
                   td_size(td_shape_device_bytes(largest[i])).text);
  }
}

static const char *describe_arrays(td_arena *arena, const td_program *program, uint64_t temp_bytes) {
  const Td__Signature *signature = program->signature;
  const td_shape **temporaries = TD_NEW(arena, const td_shape *, signature->n_largest_temporaries);
  size_t count = 0;
  for (size_t i = 0; i < signature->n_largest_temporaries; i++) {
    td_status malformed = td_shape_from_proto(arena, signature->largest_temporaries[i], &temporaries[count]);
    count += !malformed;
    td_status_free(malformed);
  }
  td_text text = {0};
  td_text_printf(arena, &text, "; working memory: %s", td_size(temp_bytes).text);
  list_largest(arena, &text, "; largest temporaries:", temporaries, count);
  list_largest(arena, &text, "; largest results:", program->result_leaves, program->result_leaf_count);
  list_largest(arena, &text, "; largest arguments:", program->parameter_leaves, program->parameter_leaf_count);
  return text.items;
}

// Takes `refusal`.
static td_status explain_refusal(const demand *self, td_status refusal) {
  td_request *request = &self->asker->turn.request;
  td_arena *scratch = td_request_scratch(request);
  char cause[512];
  snprintf(cause, sizeof cause, "%s", td_status_message(refusal));
  td_status_free(refusal);  // The arena may leave by a jump.
  const char *function = request->inputs[0]->function;
  const char *sharing =
      self->parts.count > 1 ? td_arena_printf(scratch, "; for each of its %zu devices", self->parts.count) : "";
  return td_error(TD_RESOURCE_EXHAUSTED, "%s%s%s%s%s", function ? function : "", function ? ": " : "", cause, sharing,
                  describe_arrays(scratch, request->inputs[0]->executable->program, self->asker->temp_bytes));
}

// ---- One memory ----

static td_status measure(demand *self) {
  td_request *asker = &self->asker->turn.request;
  td_arena *scratch = td_request_scratch(asker);
  const td_executable *executable = asker->inputs[0]->executable;
  const td_program *program = executable->program;
  td_memory *memory = self->place->memory;
  // A freed tuple must not keep a donated array from being used again when that matters.
  uint64_t most_bytes = 0, saved_bytes = 0;
  for (size_t i = 0; i < self->parts.count; i++) most_bytes = td_saturating_add(most_bytes, executable->run_bytes);
  while (memory->whole->litter && !td_memory_has_room(memory, most_bytes)) td_memory_clear_litter(memory->whole);

  self->reused = TD_NEW(scratch, td_block **, self->parts.count);
  self->arguments = (td_blocks){0, TD_NEW(scratch, td_block *, self->parts.count * program->parameter_leaf_count)};
  for (size_t i = 0; i < self->parts.count; i++) {
    td_execution *part = self->parts.items[i];
    part->temp_bytes = td_saturating_add(program->signature->temp_bytes, program->workspace_bytes);
    self->reused[i] = choose_reused(&part->turn.request, program, &saved_bytes);
    self->arguments.count += td_execution_list_arguments(part, self->arguments.items + self->arguments.count);
  }
  self->bytes = most_bytes - saved_bytes;
  return td_survey_blocks(self->place, self->arguments, TD_TO_RUN, &self->survey);
}

static void wake_for_memory(td_memory_claim *claim) {
  td_request_wake(&TD_CONTAINER(claim, td_execution, claim)->turn.request);
}

static bool must_let_runs_end(const demand *self, uint64_t bytes) {
  td_memory *memory = self->place->memory;
  size_t ahead = 0;
  for (size_t i = 0; i < self->parts.count; i++)
    ahead = TD_MAX(ahead, td_request_lane(&self->parts.items[i]->turn.request)->running_count);
  if (!ahead || bytes > memory->limit) return false;
  if (bytes <= MOST_BYTES_AHEAD) return !td_memory_has_room(memory, bytes);
  return ahead > 1 || bytes > memory->limit / PLENTY || !td_memory_has_room(memory, PLENTY * bytes);
}

static td_status ask_for_memory(const demand *self, bool *is_granted) {
  td_execution *asker = self->asker;
  td_request *request = &asker->turn.request;
  td_memory *memory = self->place->memory;
  if (self->survey.must_wait) {
    td_claim_withdraw(&asker->claim);
    td_request_await_move(request);
    return NULL;
  }
  uint64_t bytes = td_saturating_add(self->bytes, self->survey.bytes);
  // The end of a run ahead wakes this one.
  if (must_let_runs_end(self, bytes)) return NULL;
  asker->claim.account = memory;
  asker->claim.bytes = bytes;
  asker->claim.others_bytes = self->survey.others_bytes;
  asker->claim.wake = wake_for_memory;
  td_status refusal = td_claim_ask(&asker->claim, is_granted);
  if (refusal) return explain_refusal(self, refusal);
  if (asker->memory_wait_start) {
    asker->memory_wait_ns = uv_hrtime() - asker->memory_wait_start;
  } else if (!*is_granted) {
    asker->memory_wait_start = uv_hrtime();
  }
  // Arrays may become ripe for eviction meanwhile.
  if (!*is_granted && (memory->whole->idle || memory->whole->pinned)) td_request_await_memory(request);
  return NULL;
}

// ---- All memories ----

static int by_place(const void *a, const void *b) {
  return (int)((const demand *)a)->place->number - (int)((const demand *)b)->place->number;
}

// The parts are of one kind, so they have one place or a place each. In the first case the list is `only`.
static demand *list_demands(td_parts parts, demand *only, size_t *count) {
  const td_request *first = &parts.items[0]->turn.request;
  bool share_place = td_request_place(first) == td_request_place(&parts.items[parts.count - 1]->turn.request);
  *count = share_place ? 1 : parts.count;
  demand *demands = share_place ? only : TD_NEW(td_request_scratch(first), demand, *count);
  for (size_t i = 0; i < *count; i++) {
    td_execution *asker = parts.items[i];
    demands[i] =
        (demand){{share_place ? parts.count : 1, parts.items + i}, asker, td_request_place(&asker->turn.request)};
  }
  if (*count > 1) qsort(demands, *count, sizeof *demands, by_place);
  return demands;
}

static td_status submit(const demand *demands, size_t count) {
  td_gang_run *gang = demands->asker->gang;
  if (gang) gang->description->name = ++demands->asker->turn.request.client->service->gangs_started;
  for (const demand *self = demands; self < demands + count; self++) {
    for (size_t i = 0; i < self->parts.count; i++) {
      td_execution *part = self->parts.items[i];
      uint64_t later_bytes = (self->parts.count - 1 - i) * part->turn.request.inputs[0]->executable->run_bytes;
      TD_TRY(td_execution_submit(part, self->reused[i], later_bytes));
    }
  }
  return NULL;
}

// All hold their memory, which is then theirs to take.
static td_status trade_holds(demand *demands, size_t count) {
  for (size_t i = 0; i < count; i++) {
    bool have_arrived = false;
    TD_TRY(td_pins_check(&demands[i].asker->pins, &have_arrived));
    if (have_arrived) continue;
    td_request_await_move(&demands[i].asker->turn.request);
    return NULL;
  }
  for (size_t i = 0; i < count; i++) td_execution_let_go(demands[i].asker);
  for (demand *self = demands; self < demands + count; self++) {
    TD_TRY(measure(self));
    if (self->survey.is_complete && !self->survey.must_wait && self->bytes <= self->asker->claim.bytes) continue;
    td_request_wake(&self->asker->turn.request);
    return NULL;
  }
  return submit(demands, count);
}

td_status td_admit_run(td_parts parts) {
  size_t count = 0;
  demand only, *demands = list_demands(parts, &only, &count);
  for (demand *self = demands; self < demands + count; self++) {
    if (self->asker->pins.copies) continue;
    bool is_granted = false;
    TD_TRY(measure(self));
    TD_TRY(ask_for_memory(self, &is_granted));
    if (!is_granted) return NULL;
    if (count == 1 && self->survey.is_complete) return submit(demands, count);
    TD_TRY(td_execution_hold(self->asker, self->arguments, self->bytes));
  }
  return trade_holds(demands, count);
}
