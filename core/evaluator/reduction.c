// Ops that apply a computation across elements: map and the reductions.
#include "core/evaluator/step.h"

td_status td_eval_map(const td_eval_step *step) {
  td_eval_callee callee = td_eval_callee_of(step, 0);
  for (int64_t i = 0; i < step->out[0]->count; i++) {
    for (size_t k = 0; k < step->instruction->operand_count; k++) callee.arguments[k] = td_eval_get(step->in[k], i);
    TD_TRY(td_eval_invoke(&callee));
    td_eval_set(step->out[0], i, callee.results[0]);
  }
  return NULL;
}

// Folds elements from the left. The running values are the first half of the callee's arguments, except that a plain
// sum of floats is kept wide and rounded once.
typedef struct fold {
  const td_eval_step *step;
  td_eval_callee callee;
  size_t arrays;
  bool *is_sum, only_sums;
  td_eval_number *sums;
} fold;

bool td_eval_is_float_sum(const td_computation *reducer, size_t arrays, size_t k) {
  const td_instruction *result = reducer->root->opcode == TD_OP_TUPLE ? reducer->root->operands[k] : reducer->root;
  if (result->opcode != TD_OP_ADD || !td_type_is(result->shape->type, TD_CLASS_INEXACT)) return false;
  const td_instruction *total = reducer->parameters.items[k], *term = reducer->parameters.items[arrays + k];
  return (result->operands[0] == total && result->operands[1] == term) ||
         (result->operands[0] == term && result->operands[1] == total);
}

static fold fold_of(const td_eval_step *step) {
  size_t arrays = step->instruction->operand_count / 2;
  fold state = {step,   td_eval_callee_of(step, 0),
                arrays, TD_NEW(step->arena, bool, arrays),
                true,   TD_NEW(step->arena, td_eval_number, arrays)};
  for (size_t k = 0; k < arrays; k++) {
    state.is_sum[k] = td_eval_is_float_sum(state.callee.computation, arrays, k);
    state.only_sums &= state.is_sum[k];
  }
  return state;
}

static td_status fold_begin(const fold *state) {
  for (size_t k = 0; k < state->arrays; k++) {
    const td_eval_value *init = state->step->in[state->arrays + k];
    state->callee.arguments[k] = td_eval_get(init, 0);
    state->sums[k] = td_eval_get_number(init, 0);
  }
  return td_eval_spend(state->step->run, (int64_t)state->arrays);
}

static td_eval_element fold_value(const fold *state, size_t k) {
  if (!state->is_sum[k]) return state->callee.arguments[k];
  return td_eval_encode(state->step->out[k]->shape->type, state->sums[k]);
}

// Takes in the operands' elements at `at`, or the init values if that is negative.
static td_status fold_in(const fold *state, int64_t at) {
  td_eval_value *const *sources = state->step->in + (at < 0 ? state->arrays : 0);
  td_eval_element *arguments = state->callee.arguments;
  for (size_t k = 0; k < state->arrays; k++) {
    if (!state->only_sums) arguments[k] = fold_value(state, k);
    td_eval_element term = arguments[state->arrays + k] = td_eval_get(sources[k], TD_MAX(at, 0));
    if (state->is_sum[k]) state->sums[k] += td_eval_decode(sources[k]->shape->type, term);
  }
  if (state->only_sums) return td_eval_spend(state->step->run, (int64_t)state->arrays);
  TD_TRY(td_eval_invoke(&state->callee));
  for (size_t k = 0; k < state->arrays; k++) arguments[k] = state->callee.results[k];
  return NULL;
}

static void fold_end(const fold *state, int64_t at) {
  for (size_t k = 0; k < state->arrays; k++) td_eval_set(state->step->out[k], at, fold_value(state, k));
}

td_status td_eval_reduce(const td_eval_step *step) {
  td_eval_view operand = td_eval_whole(step->arena, step->in[0]->shape);
  td_ints kept_dims = td_ints_others(step->arena, operand.rank, step->attributes->dimensions);
  td_eval_view kept = td_eval_pick(step->arena, operand, kept_dims);
  td_eval_view reduced = td_eval_omit(step->arena, operand, kept_dims);
  fold state = fold_of(step);
  for (int64_t i = 0, terms = td_eval_count(reduced); i < step->out[0]->count; i++) {
    reduced.offset = td_eval_at(kept, i);
    TD_TRY(fold_begin(&state));
    for (int64_t j = 0; j < terms; j++) TD_TRY(fold_in(&state, td_eval_at(reduced, j)));
    fold_end(&state, i);
  }
  return NULL;
}

static td_eval_window window_over_operand(const td_eval_step *step, const td_shape *placements) {
  return td_eval_window_of(step, td_eval_whole(step->arena, step->in[0]->shape),
                           td_eval_whole(step->arena, placements));
}

td_status td_eval_reduce_window(const td_eval_step *step) {
  td_eval_window window = window_over_operand(step, step->out[0]->shape);
  fold state = fold_of(step);
  for (int64_t i = 0; i < step->out[0]->count; i++) {
    TD_TRY(fold_begin(&state));
    for (int64_t tap = 0; tap < window.tap_count; tap++) TD_TRY(fold_in(&state, td_eval_tap(&window, i, tap)));
    fold_end(&state, i);
  }
  return NULL;
}

// Padding is never selected, so a window that holds nothing else gives -1.
static td_status select_in_window(const td_eval_step *step, const td_eval_callee *keeps_first,
                                  const td_eval_window *window, int64_t placement, int64_t *selected) {
  *selected = -1;
  for (int64_t tap = 0; tap < window->tap_count; tap++) {
    TD_TRY(td_eval_spend(step->run, 1));
    int64_t candidate = td_eval_tap(window, placement, tap);
    if (candidate < 0) continue;
    if (*selected >= 0) {
      keeps_first->arguments[0] = td_eval_get(step->in[0], *selected);
      keeps_first->arguments[1] = td_eval_get(step->in[0], candidate);
      TD_TRY(td_eval_invoke(keeps_first));
      if (keeps_first->results[0].bits) continue;
    }
    *selected = candidate;
  }
  return NULL;
}

td_status td_eval_select_and_scatter(const td_eval_step *step) {
  const td_eval_value *source = step->in[1], *result = step->out[0];
  td_eval_window window = window_over_operand(step, source->shape);
  td_eval_callee select = td_eval_callee_of(step, 0), scatter = td_eval_callee_of(step, 1);
  TD_TRY(td_eval_fill(step, step->in[2]));
  for (int64_t i = 0; i < source->count; i++) {
    int64_t selected = -1;
    TD_TRY(select_in_window(step, &select, &window, i, &selected));
    if (selected < 0) continue;
    scatter.arguments[0] = td_eval_get(result, selected);
    scatter.arguments[1] = td_eval_get(source, i);
    TD_TRY(td_eval_invoke(&scatter));
    td_eval_set(result, selected, scatter.results[0]);
  }
  return NULL;
}
