#include "compiler/library/views.h"

#include "compiler/rewrite/emit.h"

enum { MOST_VIEWS = 8 };

bool td_is_given_in_memory(const td_instruction *x) {
  return x->opcode == TD_OP_PARAMETER || x->opcode == TD_OP_GET_TUPLE_ELEMENT || x->opcode == TD_OP_OPT_BARRIER ||
         x->opcode == TD_OP_CONSTANT;
}

td_view td_dense_view(td_arena *arena, const td_instruction *x) {
  int64_t *strides = TD_NEW(arena, int64_t, x->shape->rank), stride = 1;
  for (size_t d = x->shape->rank; d--; stride *= x->shape->dims[d]) strides[d] = stride;
  return (td_view){x, x->shape, 0, {x->shape->rank, strides}};
}

td_view td_transposed_view(td_arena *arena, const td_instruction *transpose, td_view operand) {
  return (td_view){operand.source, transpose->shape, operand.offset,
                   td_pick(arena, operand.strides.items, transpose->attributes->dimensions)};
}

static td_view sliced_view(td_arena *arena, const td_instruction *slice, td_view view) {
  int64_t *strides = TD_COPY(arena, int64_t, view.strides.items, view.strides.count);
  for (size_t d = 0; d < view.strides.count; d++) {
    view.offset += strides[d] * slice->attributes->slice_starts.items[d];
    if (slice->shape->dims[d] > 1) strides[d] *= slice->attributes->slice_strides.items[d];
  }
  return (td_view){view.source, slice->shape, view.offset, {view.strides.count, strides}};
}

// Dimensions can be joined only if they lie as one. The source is NULL if there is no such view.
static td_view reshaped_view(td_arena *arena, const td_instruction *reshape, td_view view) {
  int64_t *strides = TD_NEW(arena, int64_t, reshape->shape->rank), stride = 1, left = 1;
  for (size_t d = reshape->shape->rank, from = view.shape->rank; d--;) {
    int64_t size = reshape->shape->dims[d];
    for (; left % size; left *= view.shape->dims[from]) {
      if (view.shape->dims[--from] == 1) continue;
      if (left > 1 && view.strides.items[from] != stride * left) return (td_view){0};
      if (left == 1) stride = view.strides.items[from];
    }
    strides[d] = stride;
    stride *= size;
    left /= size;
  }
  return (td_view){view.source, reshape->shape, view.offset, {reshape->shape->rank, strides}};
}

static td_view look_through(td_arena *arena, const td_instruction *x, int depth) {
  bool is_view = x->opcode == TD_OP_SLICE || x->opcode == TD_OP_TRANSPOSE || x->opcode == TD_OP_RESHAPE;
  if (!is_view || depth == MOST_VIEWS) return td_dense_view(arena, x);
  td_view view = look_through(arena, x->operands[0], depth + 1);
  if (x->opcode == TD_OP_SLICE) return sliced_view(arena, x, view);
  if (x->opcode == TD_OP_TRANSPOSE) return td_transposed_view(arena, x, view);
  view = reshaped_view(arena, x, view);
  return view.source ? view : td_dense_view(arena, x);
}

td_view td_find_deepest_view(td_arena *arena, const td_instruction *x) {
  return look_through(arena, x, 0);
}

td_view td_find_view(td_arena *arena, const td_instruction *x) {
  td_view view = td_find_deepest_view(arena, x);
  return td_is_given_in_memory(view.source) ? view : td_dense_view(arena, x);
}

int64_t td_joined_size(const td_shape *shape, td_ints dimensions) {
  int64_t size = 1;
  for (size_t i = 0; i < dimensions.count; i++) size *= shape->dims[dimensions.items[i]];
  return size;
}

int64_t td_joined_stride(td_view view, td_ints dimensions) {
  int64_t stride = 0, span = 0;
  for (size_t i = dimensions.count; i--;) {
    int64_t size = view.shape->dims[dimensions.items[i]], own = view.strides.items[dimensions.items[i]];
    if (size == 1) continue;
    if (stride && own != span) return 0;
    stride = stride ? stride : own;
    span = own * size;
  }
  return stride ? stride : td_shape_element_count(view.shape);
}
