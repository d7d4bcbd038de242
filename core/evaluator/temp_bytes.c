// A bound on the memory of a run. A value counts in full until its last use, even if it shares arrays with others.
#include "core/evaluator/evaluator.h"
#include "core/evaluator/step.h"

typedef unsigned __int128 byte_count;

typedef struct estimate {
  td_arena arena;
  const td_module *module;
  byte_count *peaks;  // By computation.
} estimate;

// Constants are the module's, and the caller holds the arguments.
static size_t held_bytes(const td_instruction *instruction) {
  if (instruction->opcode == TD_OP_CONSTANT || instruction->opcode == TD_OP_PARAMETER) return 0;
  return td_shape_total_bytes(instruction->shape);
}

static byte_count passing_bytes(const estimate *job, const td_instruction *instruction) {
  byte_count bytes = 0;
  for (size_t i = 0; i < instruction->called_count; i++) bytes = TD_MAX(bytes, job->peaks[instruction->called[i]->id]);
  if (td_feed_shape(instruction)) bytes += td_shape_total_bytes(td_feed_shape(instruction));
  for (size_t i = 0; i < instruction->operand_count; i++)
    bytes += td_eval_met_bytes(job->module->counts, instruction, i);
  return bytes + td_eval_scratch_bytes(instruction);
}

// Going backwards, a value is live from when its first user is met.
static byte_count peak_bytes(estimate *job, const td_computation *computation) {
  bool *is_live = TD_NEW(&job->arena, bool, computation->instructions.count);
  is_live[computation->root->id] = true;
  byte_count live = held_bytes(computation->root), peak = 0;
  for (size_t id = computation->instructions.count; id--;) {
    const td_instruction *instruction = computation->instructions.items[id];
    if (is_live[id]) live -= held_bytes(instruction);
    for (size_t i = 0; i < instruction->operand_count; i++) {
      const td_instruction *operand = instruction->operands[i];
      if (!is_live[operand->id]) live += held_bytes(operand);
      is_live[operand->id] = true;
    }
    byte_count now = live + held_bytes(instruction) + passing_bytes(job, instruction);
    peak = TD_MAX(peak, now);
  }
  return peak;
}

static td_status find_peaks(void *context) {
  estimate *job = context;
  job->peaks = TD_NEW(&job->arena, byte_count, job->module->computations.count);
  for (size_t id = 0; id < job->module->computations.count; id++) {
    job->peaks[id] = peak_bytes(job, job->module->computations.items[id]);
  }
  return NULL;
}

size_t td_evaluation_temp_bytes(const td_module *module) {
  estimate job = {.module = module};
  td_status status = td_arena_guard(&job.arena, find_peaks, &job);
  size_t bytes = status ? SIZE_MAX : (size_t)TD_MIN(job.peaks[module->entry->id], SIZE_MAX);
  td_status_free(status);
  td_arena_free(&job.arena);
  return bytes;
}
