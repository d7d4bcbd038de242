// The collectives, for one rank that has been handed the operands of its whole group.
#include "core/hlo/collectives.h"
#include "core/evaluator/step.h"

td_status td_eval_device_id(const td_eval_step *step) {
  uint32_t id = td_device_id(step->run->counts, step->instruction->opcode, step->run->rank);
  td_eval_set(step->out[0], 0, (td_eval_element){.bits = id});
  return NULL;
}

size_t td_eval_met_bytes(td_device_counts counts, const td_instruction *instruction, size_t operand) {
  if (!td_op_is(instruction->opcode, TD_IS_COLLECTIVE) || td_rank_count(counts) == 1) return 0;
  // Only groups of several sizes can be larger than the first.
  bool may_be_larger = instruction->attributes->group_sizes.count > 1 && !instruction->attributes->dimensions.count;
  size_t members = may_be_larger ? td_rank_count(counts) : td_group_size(counts, instruction);
  return members * td_shape_bytes(instruction->operands[operand]->shape);
}

typedef struct meeting {
  const td_eval_step *step;
  td_ints ranks;
  int64_t size, own;  // Of the group, and this rank's position in it.
} meeting;

static meeting meeting_of(const td_eval_step *step) {
  td_ints ranks =
      td_group_with(td_collective_groups(step->arena, step->run->counts, step->instruction), step->run->rank);
  return (meeting){step, ranks, (int64_t)ranks.count, td_ints_find(ranks, (int64_t)step->run->rank)};
}

static const td_eval_value *operand_of(const meeting *m, int64_t member, size_t operand) {
  const td_eval_value *own = m->step->in[operand];
  if (member == m->own || !own->count) return own;
  td_eval_value *other = TD_COPY(m->step->arena, td_eval_value, own, 1);
  other->data = (char *)m->step->run->met[2 * operand + 1] + (size_t)member * td_shape_bytes(own->shape);
  return other;
}

static td_eval_view whole(const meeting *m, const td_eval_value *array) {
  return td_eval_whole(m->step->arena, array->shape);
}

// One of the equal pieces, one for each member, into which the op's dimension cuts the array.
static td_eval_view piece(const meeting *m, const td_eval_value *array, int64_t number) {
  td_eval_view view = whole(m, array);
  int64_t dimension = m->step->attributes->dimensions.items[0];
  view.dims[dimension] /= m->size;
  view.offset += number * view.dims[dimension] * view.strides[dimension];
  return view;
}

td_status td_eval_all_gather(const td_eval_step *step) {
  meeting m = meeting_of(step);
  for (size_t k = 0; k < step->instruction->operand_count; k++) {
    for (int64_t member = 0; member < m.size; member++) {
      const td_eval_value *from = operand_of(&m, member, k);
      TD_TRY(td_eval_copy(step->run, step->out[k], piece(&m, step->out[k], member), from, whole(&m, from)));
    }
  }
  return NULL;
}

td_status td_eval_all_to_all(const td_eval_step *step) {
  meeting m = meeting_of(step);
  bool is_cut = step->attributes->dimensions.count;
  for (int64_t member = 0; member < m.size; member++) {
    const td_eval_value *from = operand_of(&m, member, is_cut ? 0 : (size_t)m.own);
    const td_eval_value *to = step->out[is_cut ? 0 : member];
    TD_TRY(td_eval_copy(step->run, to, is_cut ? piece(&m, to, member) : whole(&m, to), from,
                        is_cut ? piece(&m, from, m.own) : whole(&m, from)));
  }
  return NULL;
}

td_status td_eval_from_source(const td_eval_step *step) {
  meeting m = meeting_of(step);
  int64_t source = td_collective_sources(step->arena, step->run->counts, step->instruction)[step->run->rank];
  for (size_t k = 0; source >= 0 && k < step->instruction->operand_count; k++) {
    const td_eval_value *from = operand_of(&m, td_ints_find(m.ranks, source), k);
    TD_TRY(td_eval_copy(step->run, step->out[k], whole(&m, from), from, whole(&m, from)));
  }
  return NULL;
}

// Folds from the first member to the last. A plain sum of floats narrower than f32 is kept in f32, and rounded once.
static td_status combine(const meeting *m, const td_eval_callee *callee, const td_eval_value **terms, int64_t at,
                         td_eval_element *result) {
  td_type type = terms[0]->shape->type;
  *result = td_eval_get(terms[0], at);
  if (m->size > 1 && td_type_of(type)->bits < 32 && td_eval_is_float_sum(callee->computation, 1, 0)) {
    float sum = (float)td_float_decode(type, result->bits);
    for (int64_t member = 1; member < m->size; member++)
      sum += (float)td_float_decode(type, td_eval_get(terms[member], at).bits);
    result->bits = td_float_encode(type, sum);
    return td_eval_spend(m->step->run, m->size);
  }
  for (int64_t member = 1; member < m->size; member++) {
    callee->arguments[0] = *result;
    callee->arguments[1] = td_eval_get(terms[member], at);
    TD_TRY(td_eval_invoke(callee));
    *result = callee->results[0];
  }
  return td_eval_spend(m->step->run, 1);
}

td_status td_eval_reduce_across(const td_eval_step *step) {
  meeting m = meeting_of(step);
  td_eval_callee callee = td_eval_callee_of(step, 0);
  const td_eval_value **terms = TD_NEW(step->arena, const td_eval_value *, m.ranks.count);
  for (size_t k = 0; k < step->instruction->operand_count; k++) {
    for (int64_t member = 0; member < m.size; member++) terms[member] = operand_of(&m, member, k);
    bool scatters = step->instruction->opcode == TD_OP_REDUCE_SCATTER;
    td_eval_view share = scatters ? piece(&m, step->in[k], m.own) : whole(&m, step->in[k]);
    for (int64_t i = 0; i < step->out[k]->count; i++) {
      td_eval_element result = {0};
      TD_TRY(combine(&m, &callee, terms, td_eval_at(share, i), &result));
      td_eval_set(step->out[k], i, result);
    }
  }
  return NULL;
}

static uint64_t integer_at(const td_eval_value *list, int64_t index) {
  td_type type = list->shape->type;
  uint64_t bits = td_eval_get(list, index).bits;
  return td_type_is(type, TD_CLASS_SIGNED) ? (uint64_t)td_sign_extend(type, bits) : bits;
}

// A row that would come from outside the input, or land outside the output, is not sent. A later row wins.
static td_status receive_rows(const meeting *m, int64_t sender, int64_t entry) {
  const td_eval_value *input = operand_of(m, sender, 0), *output = m->step->out[0];
  uint64_t from = integer_at(operand_of(m, sender, 2), entry), to = integer_at(operand_of(m, sender, 4), entry);
  int64_t count = (int64_t)integer_at(operand_of(m, sender, 3), entry), rows = output->shape->dims[0];
  int64_t width = output->count / rows;
  for (int64_t row = 0; row < rows; row++) {
    int64_t number = (int64_t)((uint64_t)row - to);
    uint64_t source = from + (uint64_t)number;
    bool is_sent = number >= 0 && number < count && source < (uint64_t)input->shape->dims[0];
    TD_TRY(td_eval_spend(m->step->run, is_sent ? width : 1));
    for (int64_t i = 0; is_sent && i < width; i++)
      td_eval_set(output, row * width + i, td_eval_get(input, (int64_t)source * width + i));
  }
  return NULL;
}

td_status td_eval_ragged_all_to_all(const td_eval_step *step) {
  meeting m = meeting_of(step);
  TD_TRY(td_eval_export(step->run, step->out[0]->data, step->in[1]));
  int64_t runs = step->in[2]->count / m.size;
  for (int64_t sender = 0; sender < m.size; sender++) {
    for (int64_t run = 0; run < runs; run++) TD_TRY(receive_rows(&m, sender, m.own * runs + run));
  }
  return NULL;
}
