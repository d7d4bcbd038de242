// Linear algebra as routines for the CPU (devices/cpu/algebra).
#include <math.h>

#include "compiler/expand/matrices.h"
#include "compiler/routines/rules.h"
#include "compiler/routines/triangles.h"
#include "core/base/limits.h"
#include "core/hlo/custom_calls.h"

#define KIND(name) TD__LIBRARY_ROUTINE__KIND__##name

enum {
  MOST_ARRAYS = 4,
  // LAPACK works on blocks of this many columns, and keeps some fixed tables in its workspace.
  BLOCK = 64,
  FIXED_ENTRIES = 8192,
  // Up to these a matrix is one tile. A longer one runs in a coroutine, where it can pause and share its work.
  LONGEST_LONE_TILE_NS = 15000,
  LONGEST_TILE_NS = 1000000,
  MOST_ROTATED_ROWS = 24,
  ROTATED_GROUP = 8,
};

// What one matrix needs.
typedef struct needs {
  double terms;    // Multiplications, weighted by how far the method is from a product's speed.
  double entries;  // Of the workspace, in the matrix's type.
} needs;

// The sizes of the first operand's matrices, and of the results'.
typedef struct sizes {
  double m, n, results[MOST_ARRAYS];
  double last_rows, last_columns;  // Of the last operand.
  bool is_complex;
} sizes;

static needs svd_needs(sizes s) {
  double longer = fmax(s.m, s.n), k = fmin(s.m, s.n), vectors = s.results[1] + s.results[2];
  // LAPACK needs more if it begins with a QR. A real V is made in its result.
  double squares = !vectors ? 0 : s.is_complex ? 5 * longer < 8 * k ? 2.6 : 4 : 2 * longer < 3 * k ? 2 : 3;
  double blocks = (3 * k + (vectors > (longer + k) * k ? longer : 0)) * fmin(BLOCK, k);
  return (needs){8 * longer * k * k + vectors * 8 * k + 2000 * k * k,
                 s.m * s.n + vectors + squares * k * k + blocks + 32 * k + 2 * longer};
}

static needs needs_of(Td__LibraryRoutine__Kind kind, sizes s) {
  double size = s.m * s.n, k = fmin(s.m, s.n), blocks = (fmin(BLOCK, k) + 8) * s.n + FIXED_ENTRIES;
  double last = s.last_rows * s.last_columns;
  switch (kind) {
  case KIND(CHOLESKY): return (needs){size * (k / 4 + 60)};
  case KIND(LU): return (needs){size * (k / 2 + 120), s.m * fmin(k, 16)};
  case KIND(TRIANGULAR_SOLVE): return (needs){last * (k / 2 + 40) + 20 * size};
  case KIND(TRIDIAGONAL_SOLVE): return (needs){s.last_rows * 1000 + last * 50, 3 * s.last_rows};
  case KIND(APPLY_REFLECTORS):
    return (needs){4 * last * k + 200 * (size + last),
                   size + last + fmin(BLOCK, k) * (s.last_rows + s.last_columns) + FIXED_ENTRIES};
  case KIND(EIGH): return (needs){size * (8 * k + 2000), size + 2 * s.results[0] + blocks + 16 * k};
  case KIND(SVD): return svd_needs(s);
  case KIND(EIG): return (needs){size * (60 * k + 6000), size + s.results[1] + s.results[2] + 3 * blocks};
  case KIND(SCHUR): return (needs){size * (60 * k + 6000), size + s.results[1] + 3 * blocks};
  default: return (needs){size * (3 * k + 300), size + blocks};
  }
}

// As (batch, row, column) or (batch, entry).
static const td_shape *flat_shape(td_arena *arena, const td_shape *shape, size_t batch_rank, int64_t batch) {
  td_ints dims = td_ints_join(arena, TD_INTS(batch), (td_ints){shape->rank - batch_rank, shape->dims + batch_rank});
  return td_array_shape(arena, td_working_type(shape->type), dims.count, dims.items);
}

static double entries_of_each(const td_shape *flat) {
  return (double)flat->dims[1] * (flat->rank > 2 ? (double)flat->dims[2] : 1);
}

static void set_options(Td__LibraryRoutine *options, const td_instruction *op) {
  const td_attributes *given = op->attributes;
  bool is_solve = op->opcode == TD_OP_TRIANGULAR_SOLVE;
  options->lower = td_custom_call_of(given) == TD_CUSTOM_EIGH
                       ? td_eigh_options_of(given).lower
                       : given->lower || td_custom_call_has(given, TD_READS_LOWER);
  options->left_side = given->left_side || td_custom_call_has(given, TD_FROM_THE_LEFT);
  options->unit_diagonal = given->unit_diagonal;
  options->transposes = is_solve ? given->transpose_a != TD_A_PLAIN : td_custom_call_has(given, TD_TRANSPOSES);
  options->conjugates = is_solve && given->transpose_a == TD_A_ADJOINT;
  options->lifts_pivots = td_custom_call_has(given, TD_LIFTS_PIVOTS);
}

// Gives the bytes of the whole workspace. Matrices take turns in one coroutine unless there are enough for most
// threads.
static int64_t plan_coroutines(td_routine_draft *d, needs each, td_type type, int64_t batch, const td_target *target) {
  enum { SLACK_BYTES = 2048 };
  const double ns_for_term = 0.0025, ns_for_call = 150;  // For each byte of an entry.
  Td__LibraryRoutine *options = d->options;
  int64_t bytes = (int64_t)td_type_size(type), parts = td_type_is(type, TD_CLASS_COMPLEX) ? 2 : 1;
  options->matrix_ns = ns_for_call + each.terms * ns_for_term * (double)(bytes * parts);
  int64_t work_bytes = TD_ROUND_UP((int64_t)each.entries * bytes + SLACK_BYTES, 64);
  options->matrix_work_bytes = (uint64_t)work_bytes;
  bool is_tile = work_bytes <= TD_MAX_KERNEL_SCRATCH_BYTES &&
                 options->matrix_ns <= (batch == 1 ? LONGEST_LONE_TILE_NS : LONGEST_TILE_NS);
  options->coroutines = is_tile ? 0 : 2 * batch > target->cores ? (uint32_t)TD_MIN(batch, target->cores) : 1;
  return options->coroutines * work_bytes;
}

// One matrix takes rotations as long as a group does, so they beat LAPACK up to a size that grows with the batch.
static bool suits_rotations(const td_instruction *op, Td__LibraryRoutine__Kind kind) {
  const td_shape *a = op->operands[0]->shape;
  if ((kind != KIND(EIGH) && kind != KIND(SVD)) || td_type_is(a->type, TD_CLASS_COMPLEX)) return false;
  int64_t m = a->dims[a->rank - 2], n = a->dims[a->rank - 1];
  int64_t batch = td_count_of(op->operands[0]) / (m * n), most = TD_MIN(6 + 5 * batch / 2, MOST_ROTATED_ROWS);
  return TD_MAX(m, n) <= (td_custom_call_has(op->attributes, TD_BY_ROTATIONS) ? MOST_ROTATED_ROWS : most);
}

// The routine leaves zeros in the other triangle of a failed factor, where HLO has NaN.
static hlo_value spoil_other_triangle(td_rewriter *r, hlo_value factor, bool is_lower) {
  size_t rank = factor->shape->rank;
  td_ints dims = td_dims_of(factor), batch = {rank - 2, dims.items};
  hlo_value first = td_emit_range(r, td_emit_range(r, factor, rank - 2, 0, 1), rank - 1, 0, 1);
  first = td_emit_reshape(r, first, batch);
  hlo_value rest = mat_zero_unless(r, td_emit_compare(r, TD_DIR_NE, first, first), first);
  rest = td_emit_broadcast(r, rest, dims, (td_ints){batch.count, td_sequence(r->arena, batch.count)});
  hlo_value column = td_emit_iota(r, TD_S64, dims, (int64_t)rank - 1);
  return td_emit_select(r, mat_place_is(r, factor, (int64_t)rank - 2, is_lower ? TD_DIR_GE : TD_DIR_LE, column), factor,
                        rest);
}

// JAX clears that triangle again, which leaves just what the routine gave.
static hlo_value skip_spoiling(hlo_value x) {
  hlo_value spoiled = td_find_lower_triangle(x);
  if (!spoiled || spoiled->opcode != TD_OP_SELECT || !td_is_lower_mask(spoiled->operands[0])) return NULL;
  hlo_value factor = spoiled->operands[1], element = factor->opcode == TD_OP_RESHAPE ? factor->operands[0] : factor;
  if (element->opcode != TD_OP_GET_TUPLE_ELEMENT || !element->operands[0]->attributes->routine) return NULL;
  const Td__LibraryRoutine *call = element->operands[0]->attributes->routine->message->call->routine;
  int64_t n = call->operands[0]->dimensions[call->operands[0]->n_dimensions - 1];
  bool is_whole = td_ints_equal((td_ints){2, x->shape->dims + x->shape->rank - 2}, TD_INTS(n, n));
  return call->kind == KIND(CHOLESKY) && call->lower && is_whole ? factor : NULL;
}

// NULL if it is too large for LAPACK, which counts in 32 bits.
static hlo_value route(td_rewriter *r, td_instruction *op, const td_target *target, Td__LibraryRoutine__Kind kind) {
  const td_shape *first = op->operands[0]->shape;
  size_t batch_rank = first->rank - (kind == KIND(TRIDIAGONAL_SOLVE) ? 1 : 2);
  int64_t batch = td_shape_extent(first, (td_ints){batch_rank, td_sequence(r->arena, batch_rank)});
  hlo_value operands[MOST_ARRAYS], results[MOST_ARRAYS];
  const td_shape *wanted[MOST_ARRAYS], *flat[MOST_ARRAYS], *last = op->operands[op->operand_count - 1]->shape;
  size_t count = td_shape_leaves(op->shape, wanted);
  sizes s = {
      (double)first->dims[batch_rank], (double)first->dims[first->rank - 1], {0},
      (double)last->dims[batch_rank],  (double)last->dims[last->rank - 1],   td_type_is(first->type, TD_CLASS_COMPLEX)};
  for (size_t i = 0; i < count; i++)
    s.results[i] = entries_of_each(flat[i] = flat_shape(r->arena, wanted[i], batch_rank, batch));
  needs each = needs_of(kind, s);
  bool indexes_workspace = kind == KIND(EIGH) || kind == KIND(SVD);
  if (fmax(fmax(s.m, s.n), fmax(fmax(s.last_rows, s.last_columns), indexes_workspace ? each.entries : 0)) >
      INT32_MAX - FIXED_ENTRIES)
    return NULL;

  hlo_value halved = kind == KIND(CHOLESKY) || kind == KIND(EIGH) ? td_find_symmetrized(op->operands[0]) : NULL;
  for (size_t i = 0; i < op->operand_count; i++) {
    const td_shape *shape = flat_shape(r->arena, op->operands[i]->shape, batch_rank, batch);
    operands[i] =
        td_emit_reshape(r, td_emit_convert(r, halved ? halved : op->operands[i], shape->type), td_shape_dims(shape));
  }
  td_routine_draft d = td_begin_routine(r, kind, NULL, op->operand_count, operands);
  set_options(d.options, op);
  d.routine->flops = 2 * (double)batch * s.m * s.n * fmin(s.m, s.n);
  d.options->symmetrizes = halved != NULL;
  d.options->by_rotations = suits_rotations(op, kind);
  if (d.options->by_rotations) d.options->matrix_ns = s.m * s.n * (50 + 8 * fmin(s.m, s.n));
  int64_t workspace_bytes =
      d.options->by_rotations ? 0 : plan_coroutines(&d, each, operands[0]->shape->type, batch, target);
  hlo_value call = td_end_cpu_routine(r, &d, target, count, flat, workspace_bytes);
  for (size_t i = 0; i < count; i++)
    results[i] =
        td_emit_convert(r, td_emit_reshape(r, td_emit_element(r, call, i), td_shape_dims(wanted[i])), wanted[i]->type);
  if (kind == KIND(CHOLESKY)) return spoil_other_triangle(r, results[0], d.options->lower);
  return op->shape->type == TD_TUPLE ? td_emit_tuple(r, count, results) : results[0];
}

// ---- Which ops ----

typedef struct choice {
  td_custom_call custom_call;
  td_opcode opcode;
  Td__LibraryRoutine__Kind kind;
  // Generated code is faster up to this many rows and columns. 0 if there is none.
  int64_t most_generated;
} choice;

static const choice choices[] = {
    {TD_CUSTOM_UNKNOWN, TD_OP_CHOLESKY, KIND(CHOLESKY), 8},
    {TD_CUSTOM_UNKNOWN, TD_OP_TRIANGULAR_SOLVE, KIND(TRIANGULAR_SOLVE), 12},
    {TD_CUSTOM_LU, TD_OP_CUSTOM_CALL, KIND(LU), 8},
    {TD_CUSTOM_QR, TD_OP_CUSTOM_CALL, KIND(QR), 8},
    {TD_CUSTOM_HOUSEHOLDER_PRODUCT, TD_OP_CUSTOM_CALL, KIND(HOUSEHOLDER_PRODUCT), 8},
    {TD_CUSTOM_EIGH, TD_OP_CUSTOM_CALL, KIND(EIGH), 8},
    {TD_CUSTOM_SVD, TD_OP_CUSTOM_CALL, KIND(SVD), 8},
    {TD_CUSTOM_EIG, TD_OP_CUSTOM_CALL, KIND(EIG)},
    {TD_CUSTOM_SCHUR, TD_OP_CUSTOM_CALL, KIND(SCHUR)},
    {TD_CUSTOM_HESSENBERG, TD_OP_CUSTOM_CALL, KIND(HESSENBERG)},
    {TD_CUSTOM_TRIDIAGONAL, TD_OP_CUSTOM_CALL, KIND(TRIDIAGONAL)},
    {TD_CUSTOM_PIVOTED_QR, TD_OP_CUSTOM_CALL, KIND(PIVOTED_QR)},
    {TD_CUSTOM_APPLY_REFLECTORS, TD_OP_CUSTOM_CALL, KIND(APPLY_REFLECTORS)},
    {TD_CUSTOM_TRIDIAGONAL_SOLVE, TD_OP_CUSTOM_CALL, KIND(TRIDIAGONAL_SOLVE), 16},
};

static const choice *find_choice(const td_instruction *op) {
  for (const choice *each = choices; each < choices + TD_COUNT(choices); each++) {
    if (each->opcode == op->opcode && each->custom_call == td_custom_call_of(op->attributes)) return each;
  }
  return NULL;
}

hlo_value td_route_to_lapack(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  const choice *chosen = find_choice(instruction);
  if (!chosen) return skip_spoiling(instruction);
  if (chosen->kind == KIND(EIGH) && !td_eigh_options_of(instruction->attributes).sorted) return NULL;
  if (suits_rotations(instruction, chosen->kind)) return route(r, instruction, target, chosen->kind);
  if (td_custom_call_has(instruction->attributes, TD_BY_ROTATIONS)) return NULL;
  const td_shape *a = instruction->operands[chosen->kind == KIND(TRIDIAGONAL_SOLVE) ? 3 : 0]->shape;
  int64_t most = chosen->most_generated;
  if (most && TD_MAX(a->dims[a->rank - 2], a->dims[a->rank - 1]) <= most) return NULL;
  return route(r, instruction, target, chosen->kind);
}

hlo_value td_route_unexpandable(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  const choice *chosen = find_choice(instruction);
  return chosen && !chosen->most_generated ? route(r, instruction, target, chosen->kind) : NULL;
}
