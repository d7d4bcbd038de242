// Calls, composites and custom-calls.
#include <string.h>

#include "compiler/stablehlo/shardings.h"
#include "core/verify/verify.h"

// The first is a composite, which has a body too. The second is a custom-call, which JAX sent before 0.10.
static const struct native {
  const char *composite, *custom_call;
  td_opcode opcode;
} natives[] = {
    {"chlo.acos", "mhlo.acos", TD_OP_ACOS},      {"chlo.acosh", "mhlo.acosh", TD_OP_ACOSH},
    {"chlo.asin", "mhlo.asin", TD_OP_ASIN},      {"chlo.asinh", "mhlo.asinh", TD_OP_ASINH},
    {"chlo.atanh", "mhlo.atanh", TD_OP_ATANH},   {"chlo.cosh", "mhlo.cosh", TD_OP_COSH},
    {"chlo.erf", "mhlo.erf", TD_OP_ERF},         {"chlo.mulhi", "mhlo.mulhi", TD_OP_MULHI},
    {"chlo.sinh", "mhlo.sinh", TD_OP_SINH},      {"chlo.top_k", "mhlo.topk", TD_OP_TOPK},
    {"chlo.ragged_dot", NULL, TD_OP_RAGGED_DOT},
};

static const struct native *find_native(const char *name, bool is_composite) {
  for (const struct native *native = natives; native < natives + TD_COUNT(natives); native++) {
    const char *known = is_composite ? native->composite : native->custom_call;
    if (known && strcmp(name, known) == 0) return native;
  }
  return NULL;
}

static void set_callee(shlo_step *s, const mlir_entry *name, int index) {
  td_computation *callee = shlo_function_named(s->im, mlir_string(name), index);
  s->draft.instruction.called_count = 1;
  s->draft.instruction.called = TD_COPY(s->file->arena, td_computation *, &callee, 1);
}

static void call(shlo_step *s, const mlir_entry *name) {
  for (size_t i = 0; i < s->operands.count; i++) mlir_charge_shape(s->file, s->operands.items[i]->shape);
  set_callee(s, name, s->operands.count ? shlo_known_index(s->im, s->operands.items[0]) : SHLO_NO_INDEX);
  shlo_finish_as(s, TD_OP_CALL);
}

void shlo_call(shlo_step *s) {
  call(s, shlo_property_named(s, "callee"));
}

static bool read_ragged_dimensions(const mlir_entry *attribute, td_attributes *a) {
  td_ints *const lists[] = {&a->dot.lhs_batch,       &a->dot.rhs_batch, &a->dot.lhs_contracting,
                            &a->dot.rhs_contracting, &a->lhs_ragged,    &a->rhs_group};
  mlir_entries given = mlir_array(attribute);
  for (size_t i = 0; given.count == TD_COUNT(lists) && i < given.count; i++) *lists[i] = mlir_ints(given.items[i]);
  return given.count == TD_COUNT(lists);
}

static bool read_precision_words(const mlir_entry *attribute, td_attributes *a) {
  mlir_entries words = mlir_array(attribute);
  int64_t *precisions = TD_NEW(attribute->file->arena, int64_t, words.count);
  for (size_t i = 0; i < words.count; i++) {
    const char *word = mlir_string(words.items[i]);
    if (strcmp(word, "DEFAULT") != 0)
      precisions[i] = strcmp(word, "HIGH") == 0 ? TD_PRECISION_HIGH : TD_PRECISION_HIGHEST;
  }
  a->operand_precision = (td_ints){words.count, precisions};
  return words.count == 2;
}

// False if there is one that the native op does not know.
static bool read_native_attributes(td_opcode opcode, const mlir_entry *dictionary, td_attributes *a) {
  mlir_entries pairs = mlir_dictionary(dictionary);
  bool is_topk = opcode == TD_OP_TOPK, is_ragged = opcode == TD_OP_RAGGED_DOT;
  a->largest = a->is_stable = is_topk;
  for (size_t i = 0; i < pairs.count; i += 2) {
    const char *key = mlir_string(pairs.items[i]);
    const mlir_entry *value = pairs.items[i + 1];
    if (is_topk && strcmp(key, "k") == 0) {
      a->k = mlir_integer(value);
    } else if (is_topk && strcmp(key, "largest") == 0) {
      a->largest = mlir_integer(value);
    } else if (is_ragged && strcmp(key, "ragged_dot_dimension_numbers") == 0) {
      if (!read_ragged_dimensions(value, a)) return false;
    } else if (is_ragged && strcmp(key, "precision_config") == 0) {
      if (!read_precision_words(value, a)) return false;
    } else if (!is_topk || strcmp(key, "is_stable") != 0) {
      return false;
    }
  }
  return true;
}

// Whether the op takes these operands and gives the declared result.
static bool is_valid_as(shlo_step *s, td_opcode opcode, const td_attributes *attributes) {
  td_instruction trial = {opcode, .shape = shlo_joined_shape(s, s->op->result_count), .attributes = attributes,
                          .operand_count = s->operands.count, .operands = s->operands.items};
  const td_shape *inferred = NULL;
  td_status status = td_infer_shape(s->file->arena, &trial, &inferred);
  bool is_valid = !status && td_shape_equal(inferred, trial.shape);
  td_status_free(status);
  return is_valid;
}

// The body of a composite is always right, so it serves wherever the native op may not.
void shlo_composite(shlo_step *s) {
  const struct native *native = find_native(mlir_string(shlo_property_named(s, "name")), true);
  td_attributes attributes = {0};
  if (native && mlir_integer(shlo_property_named(s, "version")) == 1 &&
      read_native_attributes(native->opcode, shlo_property_named(s, "composite_attributes"), &attributes) &&
      is_valid_as(s, native->opcode, &attributes)) {
    s->draft.attributes.kept = attributes;
    shlo_finish_as(s, native->opcode);
  } else {
    call(s, shlo_property_named(s, "decomposition"));
  }
}

static const mlir_entry *only_callee(const shlo_step *s) {
  mlir_entries names = mlir_array(shlo_property_named(s, "called_computations"));
  MLIR_REQUIRE(s->file, names.count == 1, "it needs one called computation");
  return names.items[0];
}

void shlo_set_only_callee(shlo_step *s) {
  set_callee(s, only_callee(s), SHLO_NO_INDEX);
}

// JAX puts a dictionary among the op's other attributes.
const mlir_entry *shlo_backend_config(const shlo_step *s) {
  const mlir_entry *config = mlir_lookup(s->op->attributes, "mhlo.backend_config");
  return config ? config : shlo_property_named(s, "backend_config");
}

// ---- ApproxTopK. The answer here is exact ----

// Whether it is an operand's numbers with their positions, ordered by one plain comparison.
static bool is_plain_topk(const shlo_step *s, int64_t dimension) {
  const td_computation *comparator = s->draft.instruction.called[0];
  const td_instruction *test = comparator->root, *positions = s->operands.items[1];
  return s->op->result_count == 2 && positions->opcode == TD_OP_IOTA && positions->shape->type == TD_S32 &&
         td_ints_equal(positions->attributes->dimensions, TD_INTS(dimension)) && test->opcode == TD_OP_COMPARE &&
         test->operand_count == 2 && comparator->parameters.count == 4 &&
         test->operands[0] == comparator->parameters.items[0] && test->operands[1] == comparator->parameters.items[1] &&
         (test->attributes->direction == TD_DIR_GT || test->attributes->direction == TD_DIR_LT);
}

static const td_shape *with_size(shlo_importer *im, td_type type, const td_shape *model, size_t dimension,
                                 int64_t size) {
  int64_t *dims = TD_COPY(im->file.arena, int64_t, model->dims, model->rank);
  dims[dimension] = size;
  return shlo_array_shape(im, type, (td_ints){model->rank, dims});
}

static shlo_value swap_with_last(shlo_importer *im, shlo_value x, size_t dimension) {
  size_t rank = x->shape->rank;
  if (dimension == rank - 1) return x;
  int64_t *order = TD_NEW(im->file.arena, int64_t, rank), dims[TD_MAX_RANK];
  for (size_t i = 0; i < rank; i++) {
    order[i] = (int64_t)(i == dimension ? rank - 1 : i == rank - 1 ? dimension : i);
    dims[i] = x->shape->dims[order[i]];
  }
  return shlo_emit(im, TD_OP_TRANSPOSE, shlo_array_shape(im, x->shape->type, (td_ints){rank, dims}),
                   &(td_attributes){.dimensions = {rank, order}}, SHLO_VALUES(x));
}

static void select_by_topk(shlo_step *s, size_t dimension, int64_t k) {
  shlo_importer *im = s->im;
  shlo_value x = swap_with_last(im, s->operands.items[0], dimension);
  size_t last = x->shape->rank - 1;
  const td_shape *parts[] = {with_size(im, x->shape->type, x->shape, last, k),
                             with_size(im, TD_S32, x->shape, last, k)};
  bool largest = s->draft.instruction.called[0]->root->attributes->direction == TD_DIR_GT;
  shlo_value top = shlo_emit(im, TD_OP_TOPK, mlir_tuple_shape(s->file, 2, parts),
                             &(td_attributes){.k = k, .largest = largest, .is_stable = true}, SHLO_VALUES(x));
  for (size_t i = 0; i < 2; i++)
    shlo_bind(im, &s->op->results[i], swap_with_last(im, shlo_element(im, top, i), dimension));
}

static void select_by_sorting(shlo_step *s, size_t dimension) {
  shlo_importer *im = s->im;
  shlo_values arrays = {s->op->result_count, s->operands.items};
  s->draft.instruction.opcode = TD_OP_SORT;
  s->draft.attributes.kept.dimensions = td_ints_copy(s->file->arena, TD_INTS((int64_t)dimension));
  s->draft.attributes.kept.is_stable = true;
  shlo_value sorted = shlo_emit_draft(s, shlo_join(im, arrays)->shape, arrays);
  for (size_t i = 0; i < arrays.count; i++) {
    const td_shape *result = shlo_shape_of(im, &s->op->results[i]);
    size_t rank = result->rank;
    int64_t *starts = TD_NEW(s->file->arena, int64_t, 2 * rank), *strides = starts + rank;
    for (size_t d = 0; d < rank; d++) strides[d] = 1;
    td_attributes bounds = {
        .slice_starts = {rank, starts}, .slice_limits = td_shape_dims(result), .slice_strides = {rank, strides}};
    shlo_value whole = arrays.count == 1 ? sorted : shlo_element(im, sorted, i);
    shlo_bind(im, &s->op->results[i], shlo_emit(im, TD_OP_SLICE, result, &bounds, SHLO_VALUES(whole)));
  }
}

// Without aggregate_to_topk the result is longer than top_k, so its shape says how many to give.
static void approximate_topk(shlo_step *s) {
  const mlir_entry *given = mlir_lookup(shlo_backend_config(s), "reduction_dim");
  MLIR_REQUIRE(s->file, given && s->op->result_count && s->operands.count == 2 * s->op->result_count,
               "ApproxTopK needs a reduction_dim, and an array and an initial value for each result");
  uint64_t dimension = (uint64_t)mlir_integer(given);
  const td_shape *result = shlo_shape_of(s->im, s->op->results);
  MLIR_REQUIRE(s->file, dimension < result->rank && s->operands.items[0]->shape->rank == result->rank,
               "reduction_dim is no dimension of the operand and the result");
  shlo_set_only_callee(s);
  if (is_plain_topk(s, (int64_t)dimension)) {
    select_by_topk(s, dimension, result->dims[dimension]);
  } else {
    select_by_sorting(s, dimension);
  }
}

// ---- The other custom-calls ----

static void call_only_callee(shlo_step *s) {
  call(s, only_callee(s));
}

static void update_slice(shlo_step *s) {
  shlo_finish_as(s, TD_OP_DYNAMIC_UPDATE_SLICE);
}

// What is started is finished at once, so each `done` only passes it on.
static const struct {
  const char *target;
  shlo_converter *convert;
  td_opcode starts;  // The collective, if there is no converter.
} rewritten[] = {
    {"ApproxTopK", approximate_topk},
    {"all-gather-done", shlo_identity},
    {"all-gather-start", .starts = TD_OP_ALL_GATHER},
    {"all-reduce-done", shlo_identity},
    {"all-reduce-start", .starts = TD_OP_ALL_REDUCE},
    {"all-to-all-done", shlo_identity},
    {"all-to-all-start", .starts = TD_OP_ALL_TO_ALL},
    {"collective-permute-done", shlo_identity},
    {"collective-permute-start", .starts = TD_OP_COLLECTIVE_PERMUTE},
    {"compute-on-done", shlo_identity},
    {"compute-on-start", call_only_callee},
    {"fused", call_only_callee},
    {"ragged_all_to_all", shlo_ragged_all_to_all},
    {"reduce-scatter-done", shlo_identity},
    {"reduce-scatter-start", .starts = TD_OP_REDUCE_SCATTER},
    {"xla.async_dynamic_update_slice_done", shlo_identity},
    {"xla.async_dynamic_update_slice_start", update_slice},
};

// As XLA prints it. Of a dictionary, only the settings that library calls have are kept.
static const char *spell_config(const shlo_step *s, const char *target) {
  static const char *const keys[] = {"compute_left", "compute_right", "diag",       "high", "left",
                                     "low",          "lower",         "mode",       "side", "sort",
                                     "trans_x",      "transpose",     "transposed", "uplo"};
  const mlir_entry *config = shlo_property_named(s, "backend_config");
  if (mlir_is(config, VHLO_STRING) && *mlir_string(config)) return mlir_string(config);
  config = shlo_backend_config(s);
  bool is_library =
      strncmp(target, "lapack_", strlen("lapack_")) == 0 || strncmp(target, "cusolver_", strlen("cusolver_")) == 0;
  td_text text = {0};
  for (size_t i = 0; is_library && !mlir_is(config, VHLO_STRING) && i < TD_COUNT(keys); i++) {
    const mlir_entry *value = mlir_lookup(config, keys[i]);
    if (value) td_text_printf(s->file->arena, &text, "%s = %" PRId64 ", ", keys[i], mlir_integer(value));
  }
  return text.items;
}

void shlo_custom_call(shlo_step *s) {
  enum { MOST_TARGET_BYTES = 100 };
  const char *target = mlir_string(shlo_property_named(s, "call_target_name"));
  for (size_t i = 0; i < TD_COUNT(rewritten); i++) {
    if (strcmp(target, rewritten[i].target) != 0) continue;
    if (rewritten[i].convert) {
      rewritten[i].convert(s);
    } else {
      shlo_start_collective(s, rewritten[i].starts);
    }
    return;
  }
  const struct native *native = find_native(target, false);
  td_attributes attributes = {0};
  if (native &&
      read_native_attributes(native->opcode, mlir_lookup(s->op->attributes, "mhlo.attributes"), &attributes)) {
    s->draft.attributes.kept = attributes;
    shlo_finish_as(s, native->opcode);
    return;
  }
  // The rest are as in HLO. The verifier refuses the unknown ones by name.
  s->draft.attributes.kept.custom_call_target = td_arena_printf(s->file->arena, "%.*s", MOST_TARGET_BYTES, target);
  s->draft.attributes.kept.backend_config = spell_config(s, target);
  s->draft.sharding = shlo_xla_sharding(s->im, s->op->attributes);
  s->has_taken_sharding = s->draft.sharding;
  shlo_finish_as(s, TD_OP_CUSTOM_CALL);
}
