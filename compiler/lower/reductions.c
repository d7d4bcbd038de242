// The ops that give a stage its reduction loops: reduce, reduce-window, dot and convolution.
#include <math.h>

#include "compiler/lower/lowering.h"
#include "compiler/lower/stages.h"
#include "compiler/rewrite/match.h"

static kir_node *add_reduction_loop(td_lowering *l, int64_t extent) {
  return kir_add_loop(l->stage, KIR_REDUCTION, extent);
}

static td_opcode combiner_for(td_opcode opcode, td_type type) {
  if (type != TD_PRED || opcode == TD_OP_XOR) return opcode;
  return opcode == TD_OP_ADD || opcode == TD_OP_MAXIMUM || opcode == TD_OP_OR ? TD_OP_OR : TD_OP_AND;
}

// The op, if that is all the computation does and it has a neutral element. Else KIR_IN_ORDER.
static td_opcode find_combiner(const td_computation *computation) {
  const td_instruction *root = computation->root;
  if (computation->parameters.count != 2 || !td_op_is(root->opcode, TD_IS_COMMUTATIVE) || root->opcode == TD_OP_MULHI)
    return KIR_IN_ORDER;
  const td_instruction *a = root->operands[0], *b = root->operands[1];
  if (a == b || a->opcode != TD_OP_PARAMETER || b->opcode != TD_OP_PARAMETER) return KIR_IN_ORDER;
  if (td_type_is(root->shape->type, TD_CLASS_COMPLEX) && root->opcode != TD_OP_ADD) return KIR_IN_ORDER;
  return combiner_for(root->opcode, root->shape->type);
}

static kir_node *neutral(td_opcode combiner, kir_node *like) {
  bool is_float = td_type_is(like->type, TD_CLASS_FLOAT);
  uint64_t least = td_type_is(like->type, TD_CLASS_SIGNED) ? KIR_BIT(td_type_of(like->type)->bits - 1) : 0;
  switch (combiner) {
  case TD_OP_MULTIPLY: return kir_like(like, 1);
  case TD_OP_AND: return kir_like(like, -1);
  case TD_OP_MAXIMUM: return is_float ? kir_like(like, -INFINITY) : kir_bits_like(like, least);
  case TD_OP_MINIMUM: return is_float ? kir_like(like, INFINITY) : kir_bits_like(like, ~least);
  default: return kir_like(like, -0.0);
  }
}

static kir_node *fold(td_opcode combiner, kir_node *init, kir_node *term) {
  kir_node *start = neutral(combiner, term);
  // Magnitudes are in the order of their bits, with NaN on top, and a maximum of integers is one instruction.
  bool is_magnitude = combiner == TD_OP_MAXIMUM && term->kind == KIR_APPLY && term->opcode == TD_OP_ABS &&
                      td_type_is(term->type, TD_CLASS_FLOAT);
  td_type type = is_magnitude ? td_type_with(TD_CLASS_SIGNED, td_type_of(term->type)->bits) : term->type;
  kir_accumulator accumulator = {combiner, kir_bitcast(type, start), kir_bitcast(type, term)};
  kir_node *folded = kir_bitcast(term->type, kir_add_accumulator(term->stage, accumulator));
  return init == start ? folded : kir_binary(combiner, init, folded);
}

// Narrow floats are accumulated in f32 and rounded once.
static td_element fold_in_any_order(td_opcode combiner, td_element init, td_element term) {
  kir_node *value = fold(combiner, td_element_open(init), td_element_open(term));
  if (term.imaginary) return (td_element){term.type, value, fold(combiner, init.imaginary, term.imaginary)};
  return td_element_close(term.type, value);
}

bool td_folds_in_any_order(const td_computation *computation) {
  return find_combiner(computation) != KIR_IN_ORDER;
}

td_element td_fold_terms(const td_computation *computation, td_element term) {
  td_opcode combiner = find_combiner(computation);
  kir_node *opened = td_element_open(term), *start = neutral(combiner, opened), *value = fold(combiner, start, opened);
  if (term.imaginary) return (td_element){term.type, value, fold(combiner, start, term.imaginary)};
  return td_element_close(term.type, value);
}

// `arguments` has the init values and then the terms.
static void fold_in_order(td_lowering *l, const td_computation *computation, td_element *arguments, size_t count,
                          td_element *results) {
  td_element *inits = TD_COPY(l->stage->arena, td_element, arguments, count);
  for (size_t i = 0, number = 0; i < count; i++) {
    td_type holder = inits[i].value->type;
    arguments[i].value = kir_accumulator_value(l->stage, number++, holder);
    if (inits[i].imaginary) arguments[i].imaginary = kir_accumulator_value(l->stage, number++, holder);
  }
  td_lower_scalar_call(computation, arguments, results);
  for (size_t i = 0; i < count; i++) {
    results[i].value = kir_add_accumulator(l->stage, (kir_accumulator){KIR_IN_ORDER, inits[i].value, results[i].value});
    if (!inits[i].imaginary) continue;
    results[i].imaginary =
        kir_add_accumulator(l->stage, (kir_accumulator){KIR_IN_ORDER, inits[i].imaginary, results[i].imaginary});
  }
}

// The operand's index under one tap of the window.
static kir_node *window_source(const td_window *window, size_t d, kir_node *output, kir_node *tap, int64_t size,
                               kir_node **inside) {
  kir_node *origin = kir_scale_offset(output, window->stride.items[d], -window->pad_low.items[d]);
  return td_undilate(kir_scale_add(tap, window->window_dilation.items[d], origin), window->base_dilation.items[d], size,
                     inside);
}

void td_compute_reduce(td_lowering *l, const td_instruction *instruction, kir_node **place, td_element *results) {
  const td_attributes *a = instruction->attributes;
  const td_shape *shape = instruction->operands[0]->shape;
  size_t count = instruction->operand_count / 2;
  td_element *arguments = TD_NEW(l->stage->arena, td_element, 2 * count);
  for (size_t i = 0; i < count; i++) results[i] = arguments[i] = td_read(l, instruction->operands[count + i], NULL);
  if (instruction->opcode == TD_OP_REDUCE && td_shape_element_count(shape) == 0) return;

  l->has_reduction = true;
  kir_node **source = td_new_place(l, shape->rank), *inside = kir_integer(l->stage, TD_PRED, true);
  for (size_t d = 0, kept = 0; d < shape->rank; d++) {
    if (instruction->opcode == TD_OP_REDUCE_WINDOW) {
      source[d] = window_source(&a->window, d, place[d], add_reduction_loop(l, a->window.size.items[d]), shape->dims[d],
                                &inside);
    } else {
      source[d] = td_ints_contain(a->dimensions, (int64_t)d) ? add_reduction_loop(l, shape->dims[d]) : place[kept++];
    }
  }
  for (size_t i = 0; i < count; i++) {
    arguments[count + i] = td_element_select(inside, td_read(l, instruction->operands[i], source), arguments[i]);
  }
  td_opcode combiner = find_combiner(instruction->called[0]);
  if (combiner == KIR_IN_ORDER) {
    fold_in_order(l, instruction->called[0], arguments, count, results);
  } else {
    results[0] = fold_in_any_order(combiner, arguments[0], arguments[1]);
  }
}

bool td_is_native_scan(const td_instruction *instruction, const td_target *target) {
  return target->kind != TD_TARGET_INTERPRETER && td_simple_scan_dimension(instruction) >= 0;
}

kir_stage *td_lower_scan(td_lowering *l, const td_instruction *scan, kir_buffer *result) {
  const td_shape *shape = scan->shape;
  size_t along = (size_t)td_simple_scan_dimension(scan);
  kir_node **place = td_new_place(l, shape->rank);
  for (size_t d = 0; d < shape->rank; d++) {
    if (d != along) place[d] = kir_add_loop(l->stage, KIR_PARALLEL, shape->dims[d]);
  }
  place[along] = add_reduction_loop(l, shape->dims[along]);
  if (scan->attributes->window.pad_high.items[along])
    place[along] = kir_scale_offset(place[along], -1, shape->dims[along] - 1);
  l->stage->is_scan = true;
  td_element init = td_read(l, scan->operands[1], NULL), term = td_read(l, scan->operands[0], place);
  td_element_store(result, td_flat_index(l, shape, place),
                   fold_in_any_order(find_combiner(scan->called[0]), init, term), NULL);
  return l->stage;
}

// Wide enough for the operands and for the result, and at least f32 for floats.
static td_type accumulator_type(td_type operand, td_type result) {
  if (!td_type_is(operand, TD_CLASS_INEXACT) && !td_type_is(result, TD_CLASS_INEXACT)) {
    return td_holder_type(result == TD_PRED ? operand : result);
  }
  bool is_double = td_holder_type(operand) == TD_F64 || td_holder_type(result) == TD_F64;
  if (td_type_is(operand, TD_CLASS_COMPLEX)) return is_double ? TD_C128 : TD_C64;
  return is_double ? TD_F64 : TD_F32;
}

// `inside` says where `a` is not padding. `inner` is the counter of an inner sum, or NULL.
static td_element sum_products(td_lowering *l, const td_instruction *product, td_element a, kir_node *inside,
                               td_element b, kir_node *inner) {
  kir_stage *stage = l->stage;
  td_type result = product->shape->type, type = accumulator_type(a.type, result);
  td_element zero = td_element_zero(stage, type);
  a = td_element_select(inside, td_element_convert(type, a), zero);
  b = td_element_convert(type, b);
  td_element term = a.imaginary ? td_complex_multiply(a, b)
                                : (td_element){type, kir_binary(combiner_for(TD_OP_MULTIPLY, type), a.value, b.value)};
  if (type == TD_F32 && l->inputs->target->kind == TD_TARGET_CUDA && td_allows_tf32(product))
    term.value = kir_product_term(a.value, b.value, true);
  if (inner) return td_element_convert(result, (td_element){type, kir_inner_sum(inner, term.value)});
  td_opcode combiner = combiner_for(TD_OP_ADD, type);
  td_element sum = {type, kir_add_accumulator(stage, (kir_accumulator){combiner, zero.value, term.value})};
  if (term.imaginary)
    sum.imaginary = kir_add_accumulator(stage, (kir_accumulator){combiner, zero.value, term.imaginary});
  return td_element_convert(result, sum);
}

static td_element zero_of(td_lowering *l, td_type type) {
  return td_element_convert(type, td_element_zero(l->stage, TD_F32));
}

// Fills in an operand's batch dimensions and its free ones, which start at `*next` in the result.
static kir_node **dot_place(td_lowering *l, const td_shape *shape, td_ints batch, td_ints contracting, kir_node **place,
                            size_t *next) {
  kir_node **source = td_new_place(l, shape->rank);
  for (size_t d = 0; d < shape->rank; d++) {
    int64_t position = td_ints_find(batch, (int64_t)d);
    if (!td_ints_contain(contracting, (int64_t)d)) source[d] = position >= 0 ? place[position] : place[(*next)++];
  }
  return source;
}

td_element td_compute_dot(td_lowering *l, const td_instruction *dot, kir_node **place) {
  const td_dot_dims *dims = &dot->attributes->dot;
  const td_instruction *lhs = dot->operands[0], *rhs = dot->operands[1];
  if (td_shape_element_count(lhs->shape) == 0) return zero_of(l, dot->shape->type);
  size_t next = dims->lhs_batch.count;
  kir_node **left = dot_place(l, lhs->shape, dims->lhs_batch, dims->lhs_contracting, place, &next);
  kir_node **right = dot_place(l, rhs->shape, dims->rhs_batch, dims->rhs_contracting, place, &next);
  kir_node *inner =
      l->has_reduction ? kir_inner_counter(l->stage, lhs->shape->dims[dims->lhs_contracting.items[0]]) : NULL;
  l->has_reduction = true;
  for (size_t d = 0; d < lhs->shape->rank; d++) {
    int64_t position = td_ints_find(dims->lhs_contracting, (int64_t)d);
    if (position >= 0)
      left[d] = right[dims->rhs_contracting.items[position]] =
          inner ? inner : add_reduction_loop(l, lhs->shape->dims[d]);
  }
  td_element a = td_read(l, lhs, left);
  return sum_products(l, dot, a, kir_integer(l->stage, TD_PRED, true), td_read(l, rhs, right), inner);
}

td_element td_compute_convolution(td_lowering *l, const td_instruction *convolution, kir_node **place) {
  const td_attributes *a = convolution->attributes;
  const td_conv_dims *dims = &a->conv;
  const td_shape *input = convolution->operands[0]->shape, *filter = convolution->operands[1]->shape;
  if (td_shape_element_count(filter) == 0) return zero_of(l, convolution->shape->type);
  kir_node **source = td_new_place(l, input->rank), **weight = td_new_place(l, filter->rank);
  kir_node *inside = kir_integer(l->stage, TD_PRED, true);
  kir_node *feature = weight[dims->kernel_output_feature] = place[dims->output_feature];
  int64_t feature_count = filter->dims[dims->kernel_output_feature];
  // The loops follow the input's dimensions, so that neighbours in memory can be joined.
  for (int64_t d = 0; d < (int64_t)input->rank; d++) {
    if (d == dims->input_batch) {
      kir_node *group = kir_quotient(feature, feature_count / a->batch_group_count);
      source[d] = kir_scale_add(group, input->dims[d] / a->batch_group_count, place[dims->output_batch]);
    } else if (d == dims->input_feature) {
      int64_t depth = filter->dims[dims->kernel_input_feature];
      weight[dims->kernel_input_feature] = add_reduction_loop(l, depth);
      source[d] = kir_scale_add(kir_quotient(feature, feature_count / a->feature_group_count), depth,
                                weight[dims->kernel_input_feature]);
    } else {
      size_t s = (size_t)td_ints_find(dims->input_spatial, d);
      int64_t size = a->window.size.items[s];
      kir_node *tap = add_reduction_loop(l, size);
      weight[dims->kernel_spatial.items[s]] = a->window.reversal.items[s] ? kir_scale_offset(tap, -1, size - 1) : tap;
      source[d] = window_source(&a->window, s, place[dims->output_spatial.items[s]], tap, input->dims[d], &inside);
    }
  }
  td_element element = td_read(l, convolution->operands[0], source);
  return sum_products(l, convolution, element, inside, td_read(l, convolution->operands[1], weight), NULL);
}
