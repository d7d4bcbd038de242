#include "core/formats/reader.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/formats/library_calls.h"
#include "core/formats/sharding_proto.h"
#include "core/hlo/custom_calls.h"
#include "core/hlo/names.h"

// Such as copy-start and all-reduce-done. A plain async-start names its work with `calls`, as a fusion does.
static bool read_asynchronous_opcode(const char *name, size_t length, td_instruction_draft *draft) {
  static const char *const endings[] = {[TD_STARTING] = "-start", [TD_UPDATING] = "-update", [TD_FINISHING] = "-done"};
  for (td_phase phase = TD_STARTING; phase <= TD_FINISHING; phase++) {
    size_t stem = length - strlen(endings[phase]);
    if (stem > length || memcmp(name + stem, endings[phase], length - stem) != 0) continue;
    bool is_plain = stem == strlen("async") && memcmp(name, "async", stem) == 0;
    td_opcode opcode = is_plain ? TD_OP_FUSION : td_opcode_by_name(name, stem);
    if (opcode == TD_OPCODE_COUNT || !td_op_of(opcode)->arity) return false;
    draft->instruction.opcode = opcode;
    draft->phase = phase;
    return true;
  }
  return false;
}

td_status td_read_opcode(const char *name, size_t length, td_instruction_draft *draft) {
  draft->instruction.opcode = td_opcode_by_name(name, length);
  if (draft->instruction.opcode != TD_OPCODE_COUNT || read_asynchronous_opcode(name, length, draft)) return NULL;
  td_brief_name_text given;
  (void)snprintf(given.text, sizeof given.text, "%.*s", (int)TD_MIN(length, sizeof given.text - 1), name);
  bool is_dynamic = strstr(given.text, "dimension-size") || strcmp(given.text, "dynamic-reshape") == 0;
  return td_error(TD_UNIMPLEMENTED, "op %s is %s", td_brief_name(given.text).text,
                  is_dynamic ? "for dynamic shapes, which are not supported" : "unknown or not supported");
}

static td_status settle_comparison(td_instruction_draft *draft) {
  static const unsigned classes[] = {
      [TD_COMPARE_UNSTATED] = TD_CLASS_ANY,
      [TD_COMPARE_FLOAT] = TD_CLASS_INEXACT,
      [TD_COMPARE_TOTAL_ORDER] = TD_CLASS_FLOAT,
      [TD_COMPARE_SIGNED] = TD_CLASS_SIGNED,
      [TD_COMPARE_UNSIGNED] = TD_CLASS_UNSIGNED | TD_CLASS_PRED,
  };
  td_comparison_type stated = draft->attributes.comparison_type;
  td_type type = draft->instruction.operand_count ? draft->instruction.operands[0]->shape->type : TD_INVALID_TYPE;
  TD_REQUIRE(!stated || td_type_is(type, classes[stated]), "the comparison's type does not suit %s",
             td_type_name(type));
  bool *total_order = &draft->attributes.kept.total_order;
  *total_order = (*total_order || stated == TD_COMPARE_TOTAL_ORDER) && td_type_is(type, TD_CLASS_INEXACT);
  return NULL;
}

static td_instruction *append_constant(td_computation *computation, td_instruction prototype,
                                       const void *const **leaves) {
  td_arena *arena = computation->module->arena;
  const td_shape *shape = prototype.shape;
  if (shape->type == TD_TUPLE) {
    td_instruction **elements = TD_NEW(arena, td_instruction *, shape->tuple_size);
    for (size_t i = 0; i < shape->tuple_size; i++) {
      td_instruction element = {TD_OP_CONSTANT, .shape = &shape->elements[i], .line = prototype.line,
                                .column = prototype.column};
      elements[i] = append_constant(computation, element, leaves);
    }
    prototype.opcode = TD_OP_TUPLE;
    prototype.operand_count = shape->tuple_size;
    prototype.operands = elements;
  } else if (shape->type == TD_TOKEN) {
    prototype.opcode = TD_OP_AFTER_ALL;
    ++*leaves;
  } else {
    td_attributes *attributes = TD_NEW(arena, td_attributes, 1);
    attributes->literal = (td_bytes){*(*leaves)++, td_shape_bytes(shape)};
    prototype.attributes = attributes;
  }
  return td_computation_append(computation, &prototype);
}

static void round_factors_to_bf16(td_computation *computation, td_instruction *product) {
  td_arena *arena = computation->module->arena;
  product->operands = TD_COPY(arena, td_instruction *, product->operands, product->operand_count);
  for (size_t i = 0; i < 2 && i < product->operand_count; i++) {
    const td_shape *wide = product->operands[i]->shape;
    if (wide->type != TD_F32) continue;
    td_instruction rounding = {TD_OP_CONVERT,         .shape = td_array_shape(arena, TD_BF16, wide->rank, wide->dims),
                               .operand_count = 1,    .operands = &product->operands[i],
                               .line = product->line, .column = product->column};
    product->operands[i] = td_computation_append(computation, &rounding);
  }
}

// Products are summed in f32 at least, and in f64 if that is among their types. So the highest precision does all
// that any algorithm asks.
static td_status settle_algorithm(td_computation *computation, td_instruction_draft *draft) {
  static const int64_t precisions[] = {TD_PRECISION_HIGH, TD_PRECISION_HIGH, TD_PRECISION_HIGHEST,
                                       TD_PRECISION_HIGHEST};
  td_dot_algorithm algorithm = draft->attributes.dot_algorithm;
  if (algorithm == TD_DOT_UNSTATED) return NULL;
  bool allows_tf32 = algorithm <= TD_DOT_BF16 || algorithm == TD_DOT_TF32;
  draft->attributes.kept.operand_precision = (td_ints){2, allows_tf32 ? precisions : precisions + 2};
  if (algorithm == TD_DOT_BF16) round_factors_to_bf16(computation, &draft->instruction);
  td_type type = draft->instruction.shape->type;
  TD_SUPPORT(algorithm != TD_DOT_F64 || type == TD_F64 || type == TD_C128,
             "the algorithm dot_f64_f64_f64 is supported only with a result of f64 or c128");
  return NULL;
}

static td_status check_accuracy(const td_instruction_draft *draft) {
  const td_accuracy *asked = &draft->accuracy;
  td_type type = draft->instruction.shape->type;
  if (!asked->has_tolerance || (type != TD_F64 && type != TD_C128) || draft->instruction.opcode == TD_OP_SQRT)
    return NULL;
  double least = TD_F64_FUNCTION_ULPS * DBL_EPSILON;
  TD_SUPPORT(asked->ulps >= TD_F64_FUNCTION_ULPS || asked->relative >= least || asked->absolute >= least,
             "result_accuracy asks for more than the %d ULP that functions of %s are good for", TD_F64_FUNCTION_ULPS,
             td_type_name(type));
  return NULL;
}

// Narrower floats and c64 are always computed in a wider type and then rounded. On request, so is f32.
static bool needs_widening(const td_instruction_draft *draft) {
  const td_instruction *x = &draft->instruction;
  return (draft->accuracy.is_highest || draft->accuracy.has_tolerance) && td_op_is(x->opcode, TD_IS_TRANSCENDENTAL) &&
         x->operand_count == 1 && x->shape->type == TD_F32 && td_shape_equal(x->shape, x->operands[0]->shape);
}

static td_instruction *append_widened(td_computation *computation, const td_instruction *narrow) {
  const td_shape *wide = td_array_shape(computation->module->arena, TD_F64, narrow->shape->rank, narrow->shape->dims);
  const td_opcode steps[] = {TD_OP_CONVERT, narrow->opcode, TD_OP_CONVERT};
  td_instruction *last = narrow->operands[0];
  for (size_t i = 0; i < TD_COUNT(steps); i++) {
    td_instruction step = *narrow;
    step.opcode = steps[i];
    step.shape = i < 2 ? wide : narrow->shape;
    step.operands = &last;
    last = td_computation_append(computation, &step);
  }
  return last;
}

static td_status append_synchronous(td_reader *reader, td_instruction_draft *draft, td_instruction **instruction) {
  td_instruction *prototype = &draft->instruction;
  td_read_attributes *attributes = &draft->attributes;
  switch (prototype->opcode) {
  case TD_OP_CONSTANT:
    TD_REQUIRE(!prototype->operand_count, "a constant has no operands");
    *instruction = append_constant(reader->computation, *prototype, &draft->leaves);
    return NULL;
  case TD_OP_PARAMETER:
    TD_REQUIRE((uint64_t)attributes->kept.index < reader->most_parameters,
               "parameter number %" PRId64 " is out of range: they must count up from 0", attributes->kept.index);
    break;
  case TD_OP_COMPARE: TD_TRY(settle_comparison(draft)); break;
  case TD_OP_CUSTOM_CALL:
    *instruction = td_replace_library_call((td_replacer){reader->computation, prototype},
                                           attributes->kept.custom_call_target, attributes->kept.backend_config);
    if (*instruction) return NULL;
    td_trim_backend_config(&attributes->kept);
    break;
  case TD_OP_BITCAST: TD_SUPPORT(!reader->saw_tiles, "bitcast is not supported in a program with tiled layouts"); break;
  default: break;
  }
  TD_TRY(settle_algorithm(reader->computation, draft));
  TD_TRY(check_accuracy(draft));
  // XLA's messages state this and its text does not.
  if (td_ints_equal(attributes->kept.operand_precision, TD_INTS(0, 0))) attributes->kept.operand_precision.count = 0;
  if (td_next_attribute(prototype->opcode, NULL)) {
    prototype->attributes = TD_COPY(reader->computation->module->arena, td_attributes, &attributes->kept, 1);
  }
  *instruction = (needs_widening(draft) ? append_widened : td_computation_append)(reader->computation, prototype);
  return NULL;
}

// Between its start and its end, an op is a tuple of its operands, its result and scalars for XLA's runtime. A copy has
// its result first, and an all-reduce is only its result.
static size_t result_position(td_opcode opcode) {
  return opcode != TD_OP_COPY;
}

static td_status append_start(td_reader *reader, td_instruction_draft *draft, td_instruction **instruction) {
  td_replacer r = {reader->computation, &draft->instruction};
  const td_shape *pending = r.original->shape;
  size_t position = result_position(r.original->opcode), count = r.original->operand_count;
  TD_REQUIRE(pending->tuple_size >= 2, "an op that starts gives a tuple with its operands and its result");
  td_instruction **parts = TD_NEW(td_replacer_arena(r), td_instruction *, pending->tuple_size);
  draft->instruction.shape = &pending->elements[position];
  TD_TRY(append_synchronous(reader, draft, &parts[position]));
  bool is_bare = count == 1 && td_shape_equal(&pending->elements[!position], r.original->operands[0]->shape);
  parts[!position] = is_bare ? r.original->operands[0] : td_replacer_tuple(r, count, r.original->operands);
  for (size_t i = 2; i < pending->tuple_size; i++) {
    TD_SUPPORT(td_type_is(pending->elements[i].type, TD_CLASS_INTEGER),
               "the context of an op that starts must be integers");
    parts[i] = td_replacer_fill(r, &pending->elements[i], 0);
  }
  *instruction = td_replacer_emit(r, TD_OP_TUPLE, pending, NULL, pending->tuple_size, parts);
  return NULL;
}

static td_status append_phase(td_reader *reader, td_instruction_draft *draft, td_instruction **instruction) {
  const td_instruction *given = &draft->instruction;
  bool is_only_result = given->opcode == TD_OP_ALL_REDUCE;
  if (draft->phase == TD_SYNCHRONOUS) return append_synchronous(reader, draft, instruction);
  if (draft->phase == TD_STARTING)
    return (is_only_result ? append_synchronous : append_start)(reader, draft, instruction);
  TD_SUPPORT(given->operand_count == 1, "an op that waits must take only the op that started");
  bool picks = draft->phase == TD_FINISHING && !is_only_result;
  *instruction = td_replacer_emit(
      (td_replacer){reader->computation, given}, picks ? TD_OP_GET_TUPLE_ELEMENT : TD_OP_COPY, given->shape,
      picks ? &(td_attributes){.index = (int64_t)result_position(given->opcode)} : NULL, 1, given->operands);
  return NULL;
}

// A constraint's backend_config may say "unspecified_dims=[0,2]".
static uint64_t unspecified_dimensions(const td_attributes *attributes) {
  const char *at = attributes->backend_config ? strstr(attributes->backend_config, "unspecified_dims=[") : NULL;
  uint64_t open = 0;
  for (at = at ? strchr(at, '[') : ""; *at == '[' || *at == ',';) {
    char *end = NULL;
    unsigned long dimension = strtoul(at + 1, &end, 10);
    if (end > at + 1 && dimension < TD_MAX_RANK) open |= UINT64_C(1) << dimension;
    at = end;
  }
  return open;
}

void td_note_sharding_fault(td_reader *reader, td_status fault) {
  td_module *module = reader->computation->module;
  char message[256];  // The arena may fail, and nothing would free the status then.
  (void)snprintf(message, sizeof message, "%s", td_status_message(fault));
  td_status_free(fault);
  if (!module->sharding_fault) module->sharding_fault = td_arena_printf(module->arena, "%s", message);
}

td_status td_append_draft(td_reader *reader, td_instruction_draft *draft, td_instruction **instruction) {
  if (!draft->sharding || reader->is_partitioned) return append_phase(reader, draft, instruction);
  reader->saw_shardings = true;
  const td_shape *shape = td_sharded_shape(&draft->instruction);
  size_t first_new = reader->computation->instructions.count;
  td_sharding *shardings = NULL;
  td_status fault = td_shardings_from_proto(reader->computation->module->arena, draft->sharding, shape, &shardings);
  if (!fault) fault = td_shardings_check(shardings, shape);
  if (fault) {
    td_note_sharding_fault(reader, td_status_at(fault, &draft->instruction));
    return append_phase(reader, draft, instruction);
  }
  if (shardings->kind == TD_ON_MESH) shardings->open |= unspecified_dimensions(&draft->attributes.kept);
  TD_TRY(append_phase(reader, draft, instruction));
  if ((*instruction)->id >= first_new && td_shape_equal(td_sharded_shape(*instruction), shape))
    (*instruction)->shardings = shardings;
  return NULL;
}
