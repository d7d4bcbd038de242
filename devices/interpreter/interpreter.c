#include "devices/interpreter/interpreter.h"

#include <stdlib.h>

#include "core/base/map.h"
#include "core/evaluator/evaluator.h"
#include "core/formats/serialize.h"
#include "devices/host/host.h"
#include "devices/interpreter/meetings.h"
#include "devices/interpreter/staging.h"

// The evaluator works for about this long between two looks at the other streams.
enum { SLICE_OPERATIONS = 2000, SLICE_NS = 50000 };

typedef struct interpreted_program {
  td_program base;
  td_module *module;
  td_map feeds, exchanges;  // From an instruction's address to its td_feed or td_exchange.
} interpreted_program;

typedef struct interpreted_run {
  td_evaluation *evaluation;
  td_staging arguments, results, entry;  // The entry is that of the present feed.
} interpreted_run;

// The sum cannot overflow, and a term that is cut short is more than any memory.
static size_t count_staging_bytes(const td_program *program) {
  size_t entry = 0, most = SIZE_MAX / 3;
  for (size_t i = 0; i < program->signature->n_feeds; i++)
    entry = TD_MAX(entry, td_staging_bytes(program->feeds[i].shape));
  return TD_MIN(td_staging_bytes(program->parameters), most) + TD_MIN(td_staging_bytes(program->result), most) +
         TD_MIN(entry, most);
}

static td_status find_feeds(interpreted_program *program) {
  size_t count = 0;
  for (size_t c = 0; c < program->module->computations.count; c++) {
    const td_instructions *instructions = &program->module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      const td_instruction *instruction = instructions->items[i];
      const td_shape *shape = td_feed_shape(instruction);
      if (!shape) continue;
      if (count == program->base.signature->n_feeds || !td_shape_equal(shape, program->base.feeds[count].shape)) {
        return td_error(TD_INTERNAL, "feed %zu of the module is not that of its signature", count);
      }
      *td_map_slot(&program->base.arena, &program->feeds, (const void *)&instruction, sizeof instruction) =
          &program->base.feeds[count++];
    }
  }
  return NULL;
}

static td_status load(td_host_device *device, const Td__Executable *executable, td_program *program) {
  (void)device;
  if (executable->code_case != TD__EXECUTABLE__CODE_MODULE)
    return td_error(TD_INTERNAL, "the executable has no module");
  interpreted_program *loaded = (interpreted_program *)program;
  td_bytes module = {executable->module.data, executable->module.len};
  TD_TRY(td_deserialize_module(&program->arena, module, &loaded->module));
  program->workspace_bytes = count_staging_bytes(program);
  TD_TRY(td_plan_meetings(loaded->module, &loaded->exchanges));
  return find_feeds(loaded);
}

static td_status begin(td_engine_run *run) {
  const interpreted_program *program = (const interpreted_program *)run->program;
  interpreted_run *own = run->own = calloc(1, sizeof *own);
  if (!own) return td_out_of_memory();
  TD_TRY(td_staging_create(&own->arguments, program->base.parameters, run->arguments, NULL));
  TD_TRY(td_staging_create(&own->results, program->base.result, run->results, NULL));
  TD_TRY(td_staging_unpack(&own->arguments, run->cancelled));
  uint64_t seed = 0;
  arc4random_buf(&seed, sizeof seed);
  TD_TRY(td_evaluation_create(program->module, (const void *const *)own->arguments.unpacked, own->results.unpacked,
                              seed, run->cancelled, &own->evaluation));
  td_evaluation_set_rank(own->evaluation, run->rank);
  return NULL;
}

static td_status open_feed(td_engine_run *run, interpreted_run *own) {
  const interpreted_program *program = (const interpreted_program *)run->program;
  void *const *leaves = NULL;
  const td_instruction *instruction = td_evaluation_feed(own->evaluation, &leaves);
  run->feed = td_map_get(&program->feeds, (const void *)&instruction, sizeof instruction);
  run->state = TD_ENGINE_AT_FEED;
  TD_TRY(td_staging_create(&own->entry, run->feed->shape, NULL, leaves));
  run->feed_leaves = own->entry.packed;
  return run->feed->to_device ? NULL : td_staging_pack(&own->entry, run->cancelled);
}

static td_status close_feed(const td_engine_run *run, interpreted_run *own) {
  if (run->feed->to_device) TD_TRY(td_staging_unpack(&own->entry, run->cancelled));
  td_staging_free(&own->entry);
  return NULL;
}

static void open_exchange(td_engine_run *run, const interpreted_run *own) {
  const td_instruction *collective = td_evaluation_collective(own->evaluation, &run->exchange_slices);
  run->exchange =
      td_map_get(&((const interpreted_program *)run->program)->exchanges, (const void *)&collective, sizeof collective);
  run->state = TD_ENGINE_AT_EXCHANGE;
}

static td_status advance(td_host_device *device, td_engine_run *run, td_thread *thread) {
  (void)device;
  if (!run->own) TD_TRY(begin(run));
  interpreted_run *own = run->own;
  if (run->state == TD_ENGINE_AT_FEED) TD_TRY(close_feed(run, own));
  td_evaluation_state state = TD_EVALUATION_YIELDED;
  do {
    TD_TRY(td_evaluation_run(own->evaluation, SLICE_OPERATIONS, &state));
  } while (state == TD_EVALUATION_YIELDED && !*run->cancelled && !td_thread_turn_is_over(thread, SLICE_NS));

  if (state == TD_EVALUATION_AT_FEED) return open_feed(run, own);
  run->state = state == TD_EVALUATION_DONE ? TD_ENGINE_DONE : TD_ENGINE_YIELDED;
  if (state == TD_EVALUATION_AT_COLLECTIVE) open_exchange(run, own);
  return state == TD_EVALUATION_DONE ? td_staging_pack(&own->results, run->cancelled) : NULL;
}

static void finish(td_host_device *device, td_engine_run *run) {
  (void)device;
  interpreted_run *own = run->own;
  if (!own) return;
  td_evaluation_free(own->evaluation);
  td_staging_free(&own->arguments);
  td_staging_free(&own->results);
  td_staging_free(&own->entry);
  free(own);
}

td_status td_interpreter_device_create(const td_device_options *options, td_device **device) {
  static const td_engine engine = {.kind = "interpreter",
                                   .program_bytes = sizeof(interpreted_program),
                                   .load = load,
                                   .advance = advance,
                                   .finish = finish};
  return td_host_device_create(&engine, options, device);
}
