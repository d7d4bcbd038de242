#include "compiler/library/product.h"

#include "compiler/rewrite/emit.h"
#include "core/base/message.h"

enum {
  LEAST_SIDE = 16,
  LEAST_STREAMED_BYTES = 16 << 20,  // Of the matrix that a few rows meet.
  MOST_BATCHES = 65535,             // The library's kernels lay the batch along a grid's z.
};

// ---- Types ----

static bool is_fp8(td_type type) {
  return type == TD_F8E4M3FN || type == TD_F8E5M2;
}

static bool is_pair(const td_target *target, const td_instruction *dot, td_type lhs, td_type rhs) {
  if (is_fp8(lhs) ? !is_fp8(rhs) || (lhs == TD_F8E5M2 && rhs == TD_F8E5M2) : lhs != rhs) return false;
  return lhs == TD_F32 || lhs == TD_F64 || td_has_tensor_cores_for(target, dot, lhs);
}

// The library saturates a narrow result, where HLO overflows or wraps. So it gives the sum, and we convert that.
static td_type result_type_for(td_type factor, td_type wanted) {
  if (factor == TD_S8)
    return td_type_is(wanted, TD_CLASS_INTEGER) && td_type_size(wanted) <= 4 ? TD_S32 : TD_INVALID_TYPE;
  if (!td_type_is(wanted, TD_CLASS_FLOAT) || (factor == TD_F64) != (wanted == TD_F64)) return TD_INVALID_TYPE;
  return (is_fp8(factor) ? wanted == TD_F16 || wanted == TD_BF16 : wanted == factor) ? wanted : TD_F32;
}

static bool is_exact_widening(const td_instruction *x) {
  if (x->opcode != TD_OP_CONVERT) return false;
  td_type from = x->operands[0]->shape->type, to = x->shape->type;
  if (from == TD_S8) return to == TD_S16 || to == TD_S32;
  return from != to && (to == TD_F32 ? td_type_holds(to, from) : is_fp8(from) && (to == TD_F16 || to == TD_BF16));
}

static bool take_types(const td_target *target, const td_instruction *dot, td_instruction *lhs, td_instruction *rhs,
                       td_product_form *form) {
  td_type type = lhs->shape->type;
  form->factors[0].value = lhs;
  form->factors[1].value = rhs;
  form->result_type = result_type_for(type, dot->shape->type);
  form->has_tensor_cores = td_has_tensor_cores_for(target, dot, type);
  form->needs_depth_last = td_type_size(type) == 1;
  return form->result_type != TD_INVALID_TYPE && is_pair(target, dot, type, rhs->shape->type);
}

static bool choose_types(const td_target *target, const td_instruction *dot, td_product_form *form) {
  td_instruction *lhs = dot->operands[0], *rhs = dot->operands[1];
  bool are_widened = is_exact_widening(lhs) && is_exact_widening(rhs);
  return (are_widened && take_types(target, dot, lhs->operands[0], rhs->operands[0], form)) ||
         take_types(target, dot, lhs, rhs, form);
}

// ---- Sizes ----

static bool has_sizes_for_library(const td_target *target, const td_product_form *form) {
  td_product_sizes s = form->sizes;
  int64_t few = TD_MIN(s.rows, s.columns), many = TD_MAX(s.rows, s.columns);
  if (few < 2 || TD_MIN(many, s.depth) < LEAST_SIDE || TD_MAX(many, s.depth) > INT32_MAX / 2 || s.batch > MOST_BATCHES)
    return false;
  bool is_ours_too = form->has_tensor_cores && target->tensor_core_types;
  int64_t matrix_bytes = many * s.depth * (int64_t)td_type_size(form->factors[0].value->shape->type);
  if (is_ours_too && few < LEAST_SIDE && matrix_bytes < LEAST_STREAMED_BYTES) return false;
  // A few rows take as long as a tile of them.
  return td_is_work_for_library((td_product_sizes){s.batch, TD_MAX(few, LEAST_SIDE), s.depth, many}, is_ours_too);
}

bool td_find_product_form(td_arena *arena, const td_target *target, const td_instruction *dot, td_product_form *form) {
  if (dot->opcode != TD_OP_DOT || !td_count_of(dot) || !td_count_of(dot->operands[0])) return false;
  if (!choose_types(target, dot, form)) return false;
  const td_dot_dims *dims = &dot->attributes->dot;
  for (size_t side = 0; side < 2; side++) {
    td_factor *f = &form->factors[side];
    f->batch = side ? dims->rhs_batch : dims->lhs_batch;
    f->contracting = side ? dims->rhs_contracting : dims->lhs_contracting;
    f->free = td_ints_others(arena, f->value->shape->rank, td_ints_join(arena, f->batch, f->contracting));
  }
  const td_shape *lhs = dot->operands[0]->shape, *rhs = dot->operands[1]->shape;
  form->sizes =
      (td_product_sizes){td_joined_size(lhs, dims->lhs_batch), td_joined_size(lhs, form->factors[0].free),
                         td_joined_size(lhs, dims->lhs_contracting), td_joined_size(rhs, form->factors[1].free)};
  return has_sizes_for_library(target, form);
}

// ---- Layouts ----

td_matrix_order td_order_of_factor(const td_product_form *form, size_t side, td_view view) {
  const td_factor *f = &form->factors[side];
  int64_t free = td_joined_stride(view, f->free), depth = td_joined_stride(view, f->contracting);
  if (!td_joined_stride(view, f->batch) || !free || !depth || TD_MAX(free, depth) > INT32_MAX) return TD_NO_MATRIX;
  if (depth == 1) return TD_DEPTH_LAST;
  return free == 1 && !form->needs_depth_last ? TD_FREE_LAST : TD_NO_MATRIX;
}

static bool is_aligned(const td_product_form *form, const Td__LibraryArray *array) {
  int64_t bits = array->offset | (array->dimensions[0] > 1 ? array->strides[0] : 0);
  for (size_t i = 1; i < 3; i++) bits |= array->strides[i] == 1 ? array->dimensions[i] : array->strides[i];
  return !form->has_tensor_cores ||
         bits % (int64_t)(TD_LIBRARY_ALIGNMENT / td_type_size((td_type)array->element_type)) == 0;
}

static bool describe_factor(td_arena *arena, const td_product_form *form, size_t side, td_view view,
                            td_library_call *call) {
  if (td_order_of_factor(form, side, view) == TD_NO_MATRIX) return false;
  const td_factor *f = &form->factors[side];
  const td_ints groups[] = {f->batch, side ? f->contracting : f->free, side ? f->free : f->contracting};
  int64_t sizes[3], strides[3];
  for (size_t i = 0; i < 3; i++) {
    sizes[i] = td_joined_size(view.shape, groups[i]);
    strides[i] = td_joined_stride(view, groups[i]);
  }
  Td__LibraryArray *array = td_new_library_array(arena, view.shape->type, (td_ints){3, sizes}, (td_ints){3, strides});
  array->offset = view.offset;
  if (!is_aligned(form, array)) return false;
  TD_PUSH(arena, &call->inputs, (td_library_input){array, view.source});
  return true;
}

static Td__LibraryArray *new_result_like(td_arena *arena, td_type type, const int64_t sizes[3]) {
  return td_new_library_array(arena, type, (td_ints){3, sizes}, TD_INTS(sizes[1] * sizes[2], sizes[2], 1));
}

td_library_call *td_describe_product(td_arena *arena, const td_instruction *dot, const td_product_form *form) {
  td_library_call *call = td_new_library_call(arena, dot, form->has_tensor_cores);
  td_product_sizes s = form->sizes;
  call->result = new_result_like(arena, form->result_type, (int64_t[]){s.batch, s.rows, s.columns});
  if (dot->shape->type != form->result_type || !is_aligned(form, call->result)) return NULL;
  for (size_t side = 0; side < 2; side++) {
    const td_instruction *value = form->factors[side].value;
    if (!describe_factor(arena, form, side, td_find_view(arena, value), call) &&
        !describe_factor(arena, form, side, td_dense_view(arena, value), call))
      return NULL;
  }
  call->message->kind_case = TD__LIBRARY_CALL__KIND_PRODUCT;
  Td__LibraryProduct *product = call->message->product = td_message_new(arena, &td__library_product__descriptor);
  product->lhs = call->inputs.items[0].array;
  product->rhs = call->inputs.items[1].array;
  product->result = call->result;
  return call;
}

// ---- Epilogues ----

const td_instruction *td_source_of_term(const td_library_call *call, const td_instruction *term) {
  if (term->opcode != TD_OP_BROADCAST || td_count_of(term->operands[0]) != call->result->dimensions[2]) return term;
  td_ints dimensions = term->attributes->dimensions;
  for (size_t i = 0; i < dimensions.count; i++) {
    if (dimensions.items[i] != (int64_t)(term->shape->rank - dimensions.count + i)) return term;
  }
  return term->operands[0];
}

bool td_add_product_term(td_arena *arena, td_library_call *call, const td_instruction *term) {
  if (call->message->kind_case != TD__LIBRARY_CALL__KIND_PRODUCT) return false;
  Td__LibraryProduct *product = call->message->product;
  const td_instruction *source = td_source_of_term(call, term);
  Td__LibraryArray **array = source == term ? &product->addend : &product->bias;
  // Integer products have no epilogues, and those of fp8 take other types.
  if (*array || td_type_size((td_type)product->lhs->element_type) == 1) return false;
  *array = source == term ? new_result_like(arena, term->shape->type, call->result->dimensions)
                          : td_new_library_array(arena, term->shape->type, TD_INTS(td_count_of(source)), TD_INTS(1));
  TD_PUSH(arena, &call->inputs, (td_library_input){*array, source});
  return true;
}
