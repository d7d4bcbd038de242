// A plan in the making: a list of steps on buffers that have no place yet.
#pragma once

#include "compiler/kernel/loop_nest.h"
#include "compiler/library/calls.h"
#include "compiler/options.h"
#include "compiler/routines/routine.h"
#include "core/hlo/graph.h"
#include "proto/executable.pb-c.h"

typedef struct td_planned_buffer {
  kir_buffer buffer;  // First, so that td_planned can get back here.
  Td__Slice__Space space;
  size_t index;
  int64_t offset;
  bool is_placed;                     // It is a temporary, and has been given its offset.
  const td_shape *shape;              // NULL unless it holds an array of the program.
  td_bytes literal;                   // Of a constant. In the space RANK, of all ranks.
  size_t prepared_number;             // From 1 among the arrays of all preparations, or 0.
  struct td_planned_buffer *same_as;  // The buffer whose memory this one is, or NULL.
} td_planned_buffer;

static inline bool td_is_constant(const td_planned_buffer *buffer) {
  return buffer->space == TD__SLICE__SPACE__CONSTANT || buffer->space == TD__SLICE__SPACE__RANK;
}

typedef enum td_usage {
  TD_READ,
  TD_READ_IN_PLACE,  // Any buffer of its size that is written may be the very same memory.
  TD_WRITE,          // What it held before is not needed.
  TD_UPDATE,
} td_usage;

typedef struct td_step_operand {
  kir_buffer *buffer;
  td_usage usage;
} td_step_operand;

static inline bool td_is_written(td_step_operand operand) {
  return operand.usage == TD_WRITE || operand.usage == TD_UPDATE;
}

// The instructions whose work a step does. Only kept for a profile, or for the dump of the plan.
typedef TD_VECTOR(const td_instruction *) td_sources;

typedef struct td_step {
  Td__Step__Kind kind;
  bool is_void;                         // Does nothing, but can be jumped to.
  TD_VECTOR(td_step_operand) operands;  // In the order of Step.slices, except for a kernel, which lists its own.
  TD_VECTOR(struct td_step *) targets;
  kir_kernel kernel;
  const td_library_call *library_call;  // May be NULL.
  const td_routine *routine;            // Of a ROUTINE.
  const Td__Exchange *exchange;         // Of an EXCHANGE.
  td_sources sources;
  const td_instruction
      *opens;       // Of the label at the head of a loop, branch or fallback. A JUMP that is not void closes it.
  bool is_doubled;  // Of a loop's label: the body is written out twice.
  size_t feed;
  uint64_t count;
  kir_inductions inductions;         // Of a REPEAT,
  TD_VECTOR(kir_buffer *) counters;  // and where each is.
  struct td_compiled_loop *loop;     // That does this step, or NULL.
  TD_VECTOR(uint32_t) preparations;  // See Step.preparations.
  int loop_depth;
  size_t position;
} td_step;

typedef TD_VECTOR(td_step *) td_steps;

// Steps that the plan has as one kernel.
typedef struct td_compiled_loop {
  kir_loop_nest nest;
  td_steps steps, exits;                   // For each of its statements, and the label of each exit.
  TD_VECTOR(td_planned_buffer *) buffers;  // For each of its arrays.
  td_planned_buffer *progress, *start;     // The second is a constant, which the first begins as.
} td_compiled_loop;

// See Preparation in executable.proto.
typedef struct td_planned_preparation {
  td_bytes recipe;
  TD_VECTOR(uint32_t) weights;
  TD_VECTOR(td_planned_buffer *) arrays;
} td_planned_preparation;

typedef struct td_plan_draft {
  td_arena *arena;
  const td_target *target;
  td_steps steps;
  TD_VECTOR(td_planned_buffer *) buffers;  // By id. The entry's parameter leaves come first, then its result leaves.
  size_t parameter_count;
  TD_VECTOR(td_alias) reusable;
  TD_VECTOR(td_planned_preparation *) preparations;
  int64_t temp_bytes;
  const struct td_lifetime *lifetimes;  // By buffer id, once memory is assigned.
} td_plan_draft;

// The buffer that stands for all that share this one's memory.
td_planned_buffer *td_planned(kir_buffer *buffer);
kir_buffer *td_new_buffer(td_plan_draft *draft, int64_t bytes);
void td_add_sources(td_plan_draft *draft, td_step *step, td_sources sources);
// The GPU's library that the step is meant for, or NULL.
const char *td_library_of_step(const td_step *step);
// Read and written in the device's memory.
double td_bytes_of_step(td_arena *arena, const td_step *step);
// For each step, whether every run comes to it exactly once: no jump passes it or leads back to it.
bool *td_find_gates(td_plan_draft *draft);
// By buffer id, how many operands of steps name it.
size_t *td_count_accesses(td_plan_draft *draft);
// Appends a step.
td_step *td_new_step(td_plan_draft *draft, Td__Step__Kind kind);

// ---- In the order in which they run ----

// schedule.c: one step for each stage, copy, jump, feed and exchange.
TD_MUST_USE td_status td_schedule(const td_module *module, const td_compile_options *options, td_plan_draft *draft);
// stage_fusion.c: makes one stage of several over the same points.
void td_fuse_stages(td_plan_draft *draft, const td_module *module);
// channel_fusion.c: joins a product and the depthwise layer after it into a kernel that goes by blocks of channels.
void td_fuse_channels(td_plan_draft *draft);
// row_fusion.c: joins stages into kernels whose intermediate arrays stay in cache.
void td_fuse_rows(td_plan_draft *draft);
// Changes a stage of the step, so that it reads a fixed factor in a faster form, and returns the stage that makes that
// form. NULL if it has changed nothing.
typedef kir_stage *td_weight_packer(td_plan_draft *draft, td_step *step, size_t stage);
// weights.c: finds the steps that depend only on these parameters, and lets runs keep their results.
void td_prepare_weights(td_plan_draft *draft, const td_module *module, td_ints weights, td_weight_packer *pack);
// About how many nanoseconds a KERNEL takes.
typedef double td_step_timer(const td_target *target, const td_step *step);
// overlap.c: for a GPU, starts exchanges early and awaits them late.
void td_overlap_exchanges(td_plan_draft *draft, td_step_timer *time_step);
// memory.c: gives each buffer its place. With `reuse`, removes copies and shares memory.
TD_MUST_USE td_status td_assign_memory(td_plan_draft *draft, const td_module *module, bool reuse);

// loop_nests.c: makes one native function of each nest of loops whose steps are small.
void td_compile_small_loops(td_plan_draft *draft);

// profile.c: makes the plan time itself, as Compile.profile says. Returns the text that describes the steps.
const char *td_add_clocks(td_plan_draft *draft, const td_module *module, Td__Signature *signature);

// encode.c: the plan but for its code, and a step for each distinct kernel. For a compiled loop, that is its label.
Td__Plan *td_encode_plan(td_plan_draft *draft, td_steps *kernels);
void td_print_draft(td_plan_draft *draft, td_text *text, bool with_places);
