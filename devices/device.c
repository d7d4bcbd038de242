#include "devices/device.h"

#include <string.h>

#include "core/base/limits.h"
#include "core/base/message.h"
#include "core/base/nibbles.h"

void td_completions_post(td_completions *completions, td_command *command, td_status status) {
  command->status = status;
  td_command *newest = atomic_load_explicit(&completions->newest, memory_order_relaxed);
  do {
    command->next = newest;
  } while (!atomic_compare_exchange_weak(&completions->newest, &newest, command));
  completions->notify(completions);
}

bool td_completions_deliver(td_completions *completions) {
  if (!atomic_load_explicit(&completions->newest, memory_order_relaxed)) return false;
  td_command *oldest = NULL;
  for (td_command *command = atomic_exchange(&completions->newest, NULL), *next; command; command = next) {
    next = command->next;
    command->next = oldest;
    oldest = command;
  }
  for (td_command *command = oldest, *next; command; command = next) {
    next = command->next;
    command->done(command);
  }
  return true;
}

static const td_shape **list_leaves(td_arena *arena, const td_shape *shape, size_t *count) {
  const td_shape **leaves = TD_NEW(arena, const td_shape *, td_shape_leaf_count(shape));
  *count = td_shape_leaves(shape, leaves);
  return leaves;
}

static td_status check_parts(const td_shape *shape, const char *what) {
  size_t count = td_shape_part_count(shape) - 1;
  if (count <= TD_MAX_NEW_PARTS) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "the program's %s have %zu parts, which is over the limit of %d", what, count,
                  TD_MAX_NEW_PARTS);
}

static td_status describe_shapes(td_program *program) {
  td_arena *arena = &program->arena;
  const Td__Signature *signature = program->signature;
  const td_shape **parameters = TD_NEW(arena, const td_shape *, signature->n_parameters);
  for (size_t i = 0; i < signature->n_parameters; i++) {
    TD_TRY(td_shape_from_proto(arena, signature->parameters[i], &parameters[i]));
  }
  program->parameters = td_tuple_shape(arena, signature->n_parameters, parameters);
  TD_TRY(td_shape_from_proto(arena, signature->result, &program->result));
  TD_TRY(check_parts(program->parameters, "parameters"));
  TD_TRY(check_parts(program->result, "results"));
  program->parameter_leaves = list_leaves(arena, program->parameters, &program->parameter_leaf_count);
  program->result_leaves = list_leaves(arena, program->result, &program->result_leaf_count);

  program->feeds = TD_NEW(arena, td_feed, signature->n_feeds);
  for (size_t i = 0; i < signature->n_feeds; i++) {
    const Td__Signature__Feed *feed = signature->feeds[i];
    program->feeds[i] = (td_feed){.to_device = feed->to_device, .channel = feed->channel};
    TD_TRY(td_shape_from_proto(arena, feed->shape, &program->feeds[i].shape));
    TD_TRY(check_parts(program->feeds[i].shape, "feeds"));
  }
  return NULL;
}

static td_status pair_buffers(td_program *program, const Td__Plan *plan) {
  program->reusable = TD_NEW(&program->arena, int64_t, program->result_leaf_count);
  for (size_t i = 0; i < program->result_leaf_count; i++) program->reusable[i] = -1;
  bool *is_paired = TD_NEW(&program->arena, bool, program->parameter_leaf_count);
  for (size_t i = 0; plan && i < plan->n_reusable; i++) {
    size_t result = plan->reusable[i]->result_leaf, parameter = plan->reusable[i]->parameter_leaf;
    if (result >= program->result_leaf_count || parameter >= program->parameter_leaf_count ||
        td_shape_device_bytes(program->result_leaves[result]) !=
            td_shape_device_bytes(program->parameter_leaves[parameter])) {
      return td_error(TD_INTERNAL, "the plan pairs result leaf %zu with parameter leaf %zu", result, parameter);
    }
    if (is_paired[parameter] || program->reusable[result] >= 0) continue;
    is_paired[parameter] = true;
    program->reusable[result] = (int64_t)parameter;
  }
  return NULL;
}

static bool describe_preparation(td_program *program, const Td__Preparation *source, td_preparation *preparation) {
  if (source->recipe.len != TD_RECIPE_BYTES || !source->n_weights) return false;
  memcpy(preparation->recipe, source->recipe.data, TD_RECIPE_BYTES);
  preparation->weight_count = source->n_weights;
  preparation->weights = TD_COPY(&program->arena, uint32_t, source->weights, source->n_weights);
  for (size_t i = 0; i < source->n_weights; i++) {
    if (source->weights[i] >= program->parameter_leaf_count ||
        !td_shape_is_array(program->parameter_leaves[source->weights[i]]))
      return false;
  }
  for (size_t i = 0; i < source->n_arrays; i++) {
    if (source->arrays[i]->bytes > TD_MAX_ARRAY_BYTES || preparation->bytes > TD_MAX_ARRAY_BYTES) return false;
    preparation->bytes += TD_ROUND_UP(source->arrays[i]->bytes, TD_PREPARED_ALIGNMENT);
  }
  return true;
}

static td_status describe_preparations(td_program *program, const Td__Plan *plan) {
  td_preparation *preparations = TD_NEW(&program->arena, td_preparation, plan->n_preparations);
  for (size_t i = 0; i < plan->n_preparations; i++) {
    if (!describe_preparation(program, plan->preparations[i], &preparations[i]))
      return td_error(TD_INTERNAL, "preparation %zu of the plan is malformed", i);
  }
  program->preparation_count = plan->n_preparations;
  program->preparations = preparations;
  return NULL;
}

td_status td_program_describe(td_program *program, const Td__Executable *executable) {
  if (!executable->signature) return td_error(TD_INTERNAL, "the executable has no signature");
  ProtobufCMessage *copy = NULL;
  td_bytes packed = td_message_pack(&program->arena, &executable->signature->base);
  TD_TRY(td_message_unpack(&program->arena, &td__signature__descriptor, packed, &copy));
  program->signature = (Td__Signature *)copy;
  TD_TRY(describe_shapes(program));
  const Td__Plan *plan = executable->code_case == TD__EXECUTABLE__CODE_PLAN ? executable->plan : NULL;
  if (plan) TD_TRY(describe_preparations(program, plan));
  return pair_buffers(program, plan);
}

td_status td_gang_lacks_launch(void) {
  return td_invalid("the program exchanges data with another member of the job, so its run needs a launch number");
}
