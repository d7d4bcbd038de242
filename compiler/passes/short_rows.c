// A last dimension of a few elements, as in group normalization, would fill little of a vector. Broadcasts along it
// and reductions over it are done apart, on small arrays, so that the large ones can treat it as one with the
// dimension before it.
#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

enum { VECTOR_ELEMENTS = 16, LEAST_REPEATS = 16 };

// Whether the last dimension is short, and is in the list while the one before it is not, or else the other way round.
static bool has_short_rows(const td_shape *shape, td_ints list, bool last_is_listed) {
  int64_t last = (int64_t)shape->rank - 1;
  return last >= 2 && shape->dims[last] < 4 * VECTOR_ELEMENTS && shape->dims[last] % VECTOR_ELEMENTS &&
         shape->dims[last] > 1 && shape->dims[last - 1] > 1 && td_ints_contain(list, last) == last_is_listed &&
         td_ints_contain(list, last - 1) != last_is_listed;
}

static hlo_value split_broadcast(td_rewriter *r, const td_instruction *broadcast) {
  hlo_value x = broadcast->operands[0];
  td_ints dimensions = broadcast->attributes->dimensions;
  if (!has_short_rows(broadcast->shape, dimensions, false)) return NULL;
  size_t rank = x->shape->rank;
  int64_t last = (int64_t)broadcast->shape->rank - 1, length = broadcast->shape->dims[last];
  if (td_count_of(broadcast) / length / LEAST_REPEATS < td_count_of(x) || !td_count_of(x)) return NULL;
  int64_t *dims = TD_NEW(r->arena, int64_t, 2 * rank + 2), *places = dims + rank + 1;
  for (size_t d = 0; d <= rank; d++) {
    dims[d] = d < rank ? x->shape->dims[d] : length;
    places[d] = d < rank ? dimensions.items[d] : last;
  }
  x = td_emit_broadcast(r, x, (td_ints){rank + 1, dims}, (td_ints){rank, td_sequence(r->arena, rank)});
  return td_emit_broadcast(r, x, td_dims_of(broadcast), (td_ints){rank + 1, places});
}

static hlo_value split_reduce(td_rewriter *r, const td_instruction *reduce) {
  hlo_value x = reduce->operands[0], init = reduce->operands[1];
  td_ints dimensions = reduce->attributes->dimensions;
  td_type type = x->shape->type;
  if (!td_has_simple_reducer(reduce) || td_working_type(type) != type || !has_short_rows(x->shape, dimensions, true))
    return NULL;
  int64_t last = (int64_t)x->shape->rank - 1, *others = TD_NEW(r->arena, int64_t, dimensions.count);
  if (td_count_of(x) / x->shape->dims[last] / LEAST_REPEATS < td_count_of(reduce) || !td_count_of(x)) return NULL;
  size_t count = 0;
  for (size_t i = 0; i < dimensions.count; i++) {
    if (dimensions.items[i] != last) others[count++] = dimensions.items[i];
  }
  td_opcode opcode = reduce->called[0]->root->opcode;
  x = td_emit_reduce(r, opcode, x, init, (td_ints){count, others});
  return td_emit_reduce(r, opcode, x, init, TD_INTS((int64_t)x->shape->rank - 1));
}

static hlo_value split(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode == TD_OP_BROADCAST) return split_broadcast(r, instruction);
  return instruction->opcode == TD_OP_REDUCE ? split_reduce(r, instruction) : NULL;
}

td_status td_split_short_rows(td_module *module) {
  return td_rewrite_module(module, split, NULL);
}
