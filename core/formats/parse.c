// Shapes, instructions, computations and modules in HLO text.
#include "core/formats/parse.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/formats/literal_text.h"
#include "core/formats/replace.h"
#include "core/formats/text.h"
#include "core/hlo/alias.h"
#include "core/verify/verify.h"

static bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

// {1,0:T(8,128)S(1)}. A brace that opens a computation is left alone.
static void parse_layout(td_parser *parser, td_shape *array) {
  td_scanner *s = &parser->scanner;
  const char *start = td_scan_here(s);
  char first = td_scan_accept(s, "{") ? td_scan_peek(s) : '\0';
  if (!is_digit(first) && first != '-' && first != ':' && first != '}') {
    s->at = start;
    return;
  }
  td_int_vector order = {0};
  for (bool more = first != ':' && first != '}'; more; more = td_scan_accept(s, ","))
    TD_PUSH(s->arena, &order, td_scan_int(s));
  if (td_scan_accept(s, ":") && td_scan_peek(s) != '}') {
    const char *details = s->at;
    td_scan_skip_value(s);
    parser->reader.saw_tiles |= array->rank && memmem(details, (size_t)(s->at - details), "T(", 2);
  }
  td_scan_expect(s, "}");
  if (order.count == array->rank) {
    array->minor_to_major = order.items;
  } else {
    td_scan_fail(s, start, td_invalid("a shape of rank %zu has a layout of %zu", array->rank, order.count));
  }
}

static td_shape parse_array_shape(td_parser *parser) {
  td_scanner *s = &parser->scanner;
  bool is_buffer = td_scan_accept(s, "b(");  // An array that stays in one place, which makes no difference here.
  td_word name = td_scan_word(s);
  td_shape array = {td_type_by_name(name.start, name.length)};
  if (!name.length || td_scan_peek(s) != '[') {
    s->at = name.start;
    td_scan_expected(s, "a shape");
  } else if (!array.type || array.type == TD_TUPLE) {
    td_scan_fail(s, name.start,
                 td_error(TD_UNIMPLEMENTED, "element type %.*s is unknown or not supported", TD_SHOW(name)));
  }
  td_int_vector dims = {0};
  TD_SCAN_LIST(s, "[", "]") {
    char first = td_scan_peek(s);
    if (first == '<' || first == '?')
      td_scan_fail(s, s->at, td_error(TD_UNIMPLEMENTED, "dynamic shapes are not supported"));
    TD_PUSH(s->arena, &dims, td_scan_int(s));
  }
  array.rank = dims.count;
  array.dims = dims.items;
  parse_layout(parser, &array);
  if (is_buffer) td_scan_expect(s, ")");
  return array;
}

static td_shape parse_nested_shape(td_parser *parser, int depth) {
  td_scanner *s = &parser->scanner;
  if (td_scan_peek(s) != '(') return parse_array_shape(parser);
  const char *start = s->at;
  if (depth == TD_MAX_TUPLE_DEPTH)
    td_scan_fail(s, start, td_invalid("tuples are nested more than %d deep", TD_MAX_TUPLE_DEPTH));
  TD_VECTOR(td_shape) elements = {0};
  TD_SCAN_LIST(s, "(", ")") TD_PUSH(s->arena, &elements, parse_nested_shape(parser, depth + 1));
  return (td_shape){.type = TD_TUPLE, .tuple_size = elements.count, .elements = elements.items};
}

// Has passed td_shape_check, unless there is an error.
static const td_shape *parse_shape(td_parser *parser) {
  td_scanner *s = &parser->scanner;
  const char *start = td_scan_here(s);
  td_shape shape = parse_nested_shape(parser, 0);
  if (!s->error) td_scan_fail(s, start, td_shape_check(&shape));
  void *own = NULL, **kept = &own;
  if (shape.type == TD_TUPLE && !s->error)
    kept = td_map_slot(s->arena, &parser->tuple_shapes, start, (size_t)(s->at - start));
  if (!*kept) *kept = TD_COPY(s->arena, td_shape, &shape, 1);
  return *kept;
}

static bool shape_follows(td_scanner *s) {
  td_word word = td_scan_word(s);
  bool follows = td_scan_peek(s) == (word.length && !td_word_is(word, "b") ? '[' : '(');
  s->at = word.start;
  return follows;
}

// %pair#1 is short for a get-tuple-element.
static td_instruction *parse_elements(td_parser *parser, td_instruction *operand, const td_instruction *user) {
  td_scanner *s = &parser->scanner;
  while (td_scan_accept(s, "#")) {
    const char *start = s->at;
    uint64_t index = td_scan_unsigned(s);
    if (index < operand->shape->tuple_size) {
      operand = td_replacer_element((td_replacer){parser->reader.computation, user}, operand, index);
    } else {
      td_scan_fail(s, start, td_invalid("%s has no element %" PRIu64, td_shape_brief(operand->shape).text, index));
    }
  }
  return operand;
}

static td_instruction *parse_operand(td_parser *parser, const td_instruction *user) {
  td_scanner *s = &parser->scanner;
  const td_shape *stated = shape_follows(s) ? parse_shape(parser) : NULL;
  td_word name = td_scan_name(s, "an operand");
  td_instruction *operand = td_map_get(&parser->instructions, name.start, name.length);
  if (operand) operand = parse_elements(parser, operand, user);
  if (!operand) {
    td_scan_fail(s, name.start, td_invalid("no instruction %.*s is defined before this one", TD_SHOW(name)));
  } else if (stated && !td_shape_equal(stated, operand->shape)) {
    td_scan_fail(s, name.start,
                 td_invalid("%.*s is %s, not %s", TD_SHOW(name), td_shape_brief(operand->shape).text,
                            td_shape_brief(stated).text));
  }
  return operand;
}

static void parse_arguments(td_parser *parser, td_instruction_draft *draft) {
  td_scanner *s = &parser->scanner;
  td_instruction *instruction = &draft->instruction;
  if (instruction->opcode == TD_OP_PARAMETER || instruction->opcode == TD_OP_CONSTANT) {
    td_scan_expect(s, "(");
    if (instruction->opcode == TD_OP_PARAMETER) draft->attributes.kept.index = td_scan_int(s);
    if (instruction->opcode == TD_OP_CONSTANT) draft->leaves = td_scan_literal(s, instruction->shape);
    td_scan_expect(s, ")");
    return;
  }
  td_instructions operands = {0};
  TD_SCAN_LIST(s, "(", ")") TD_PUSH(s->arena, &operands, parse_operand(parser, instruction));
  instruction->operand_count = operands.count;
  instruction->operands = operands.items;
}

static void define(td_scanner *s, td_map *names, td_word name, void *definition) {
  void **slot = td_map_slot(s->arena, names, name.start, name.length);
  if (*slot) td_scan_fail(s, name.start, td_invalid("%.*s is defined twice", TD_SHOW(name)));
  *slot = definition;
}

static td_instruction *parse_instruction(td_parser *parser) {
  td_scanner *s = &parser->scanner;
  td_position position = td_scan_locate(s, td_scan_here(s));
  td_word name = td_scan_name(s, "an instruction or '}'");
  td_scan_expect(s, "=");
  td_instruction_draft draft = {{.shape = parse_shape(parser),
                                 .name = td_word_copy(s->arena, name),
                                 .line = position.line,
                                 .column = position.column}};
  td_word op = td_scan_name(s, "an op");
  td_scan_fail(s, op.start, td_read_opcode(op.start, op.length, &draft));
  if (s->error) return NULL;
  parse_arguments(parser, &draft);
  td_parse_attributes(parser, &draft);
  td_instruction *instruction = NULL;
  if (!s->error) td_scan_fail(s, position.at, td_append_draft(&parser->reader, &draft, &instruction));
  define(s, &parser->instructions, name, instruction);
  return instruction;
}

// (x: f32[2], y: s32[]) -> f32[2]. The instructions say all of it again.
static void skip_signature(td_parser *parser) {
  td_scanner *s = &parser->scanner;
  TD_SCAN_LIST(s, "(", ")") {
    td_scan_name(s, "a parameter");
    td_scan_expect(s, ":");
    parse_shape(parser);
  }
  td_scan_expect(s, "->");
  parse_shape(parser);
}

static td_computation *parse_computation(td_parser *parser) {
  td_scanner *s = &parser->scanner;
  td_word name = td_scan_name(s, "a computation");
  if (td_scan_peek(s) == '(') skip_signature(parser);
  td_computation *computation = td_computation_new(parser->module, td_word_copy(s->arena, name));
  parser->reader.computation = computation;
  parser->instructions = (td_map){0};
  td_instruction *last = NULL;
  td_scan_expect(s, "{");
  while (!td_scan_accept(s, "}") && !s->error) {
    const char *start = s->at;
    bool is_root = td_scan_keyword(s, "ROOT");
    if (is_root && computation->root) td_scan_fail(s, start, td_invalid("%.*s has a second ROOT", TD_SHOW(name)));
    last = parse_instruction(parser);
    if (is_root) computation->root = last;
  }
  if (!last) td_scan_fail(s, name.start, td_invalid("%.*s has no instructions", TD_SHOW(name)));
  if (!computation->root) computation->root = last;
  td_scan_fail(s, name.start, td_verify_parameters(computation));
  define(s, &parser->computations, name, computation);
  if (td_scan_accept(s, ",")) {
    td_scan_expect(s, "execution_thread");
    td_scan_expect(s, "=");
    td_scan_string(s);
  }
  return computation;
}

typedef struct alias_list {
  const char *start;
  TD_VECTOR(td_alias_path) paths;
} alias_list;

// { {0}: (1, {}, may-alias), ... }
static void parse_aliases(td_scanner *s, alias_list *aliases) {
  aliases->start = td_scan_here(s);
  TD_SCAN_LIST(s, "{", "}") {
    td_alias_path path = {td_scan_ints(s)};
    td_scan_expect(s, ":");
    td_scan_expect(s, "(");
    path.parameter_number = td_scan_int(s);
    td_scan_expect(s, ",");
    path.parameter_index = td_scan_ints(s);
    if (td_scan_accept(s, ",") && !td_scan_keyword(s, "must-alias")) td_scan_expect(s, "may-alias");
    td_scan_expect(s, ")");
    TD_PUSH(s->arena, &aliases->paths, path);
  }
}

static bool is_one_of(td_word word, const char *const *texts) {
  while (*texts && !td_word_is(word, *texts)) texts++;
  return *texts;
}

// What stands in the module's first line, and takes effect at its end.
typedef struct module_header {
  alias_list aliases;
  td_int_vector open_parameters, open_results;  // 1 or 0 for each leaf, or one for all.
} module_header;

static void parse_flags(td_scanner *s, td_int_vector *flags) {
  TD_SCAN_LIST(s, "{", "}") {
    td_word word = td_scan_name(s, "true or false");
    TD_PUSH(s->arena, flags, td_word_is(word, "true") || td_word_is(word, "1"));
  }
}

// Leaves it to the partitioner how the flagged leaves are split, unless they have shardings.
static void open_leaves(td_arena *arena, td_int_vector flags, size_t count, td_instruction *const *instructions) {
  for (size_t i = 0, leaf = 0; flags.count && i < count; leaf += td_shape_leaf_count(instructions[i++]->shape)) {
    if (instructions[i]->shardings || td_sharded_shape(instructions[i]) != instructions[i]->shape) continue;
    td_sharding *shardings = td_repeat_sharding(arena, &(td_sharding){0}, instructions[i]->shape);
    for (size_t k = 0, end = td_shape_leaf_count(instructions[i]->shape); k < end; k++) {
      if (flags.items[TD_MIN(leaf + k, flags.count - 1)]) shardings[k] = TD_OPEN_SHARDING;
    }
    instructions[i]->shardings = shardings;
  }
}

static void parse_module_attribute(td_parser *parser, module_header *header) {
  static const char *const ignored[] = {
      "alias_passthrough_params", "backend_config",      "buffer_donor",          "debug_attributes",
      "entry_computation_layout", "frontend_attributes", "origin_recovery_table", NULL,
  };
  td_scanner *s = &parser->scanner;
  td_device_counts *counts = &parser->module->counts;
  td_word name = td_scan_name(s, "an attribute");
  td_scan_expect(s, "=");
  if (td_word_is(name, "input_output_alias")) {
    parse_aliases(s, &header->aliases);
  } else if (td_word_is(name, "allow_spmd_sharding_propagation_to_output")) {
    parse_flags(s, &header->open_results);
  } else if (td_word_is(name, "allow_spmd_sharding_propagation_to_parameters")) {
    parse_flags(s, &header->open_parameters);
  } else if (td_word_is(name, "is_scheduled")) {
    parser->reader.is_partitioned = td_word_is(td_scan_name(s, "true or false"), "true");
  } else if (td_word_is(name, "replica_count")) {
    counts->replicas = td_scan_unsigned(s);
  } else if (td_word_is(name, "num_partitions")) {
    counts->partitions = td_scan_unsigned(s);
  } else if (is_one_of(name, ignored)) {
    td_scan_skip_value(s);
  } else {
    td_scan_fail(s, name.start, td_invalid("attribute %.*s is unknown for a module", TD_SHOW(name)));
  }
}

// A heading, then numbered rows.
static bool skip_stack_frame_table(td_scanner *s) {
  static const char *const headings[] = {"FileNames", "FunctionNames", "FileLocations", "StackFrames", NULL};
  td_word heading = td_scan_word(s);
  if (!is_one_of(heading, headings) || td_scan_peek(s) == '{' || td_scan_peek(s) == '(') {
    s->at = heading.start;
    return false;
  }
  while (is_digit(td_scan_peek(s))) {
    td_scan_int(s);
    td_scan_skip_value(s);
  }
  return true;
}

static void refuse_mlir(td_scanner *s) {
  const char *start = td_scan_here(s);
  if (td_scan_accept(s, "#loc") || td_scan_keyword(s, "func.func") ||
      (td_scan_keyword(s, "module") && td_scan_peek(s) == '@')) {
    td_scan_fail(s, start,
                 td_error(TD_UNIMPLEMENTED,
                          "StableHLO text is not supported, only its bytecode. From JAX, save "
                          "jax.export.export(jax.jit(f))(*args).mlir_module_serialized"));
  }
  s->at = start;
}

static void parse_module(td_parser *parser) {
  td_scanner *s = &parser->scanner;
  td_module *module = parser->module;
  module_header header = {0};
  refuse_mlir(s);
  if (td_scan_keyword(s, "HloModule")) {
    module->name = td_word_copy(s->arena, td_scan_name(s, "the module's name"));
    while (td_scan_accept(s, ",")) parse_module_attribute(parser, &header);
  }
  td_computation *last = NULL;
  while ((td_scan_here(s) < s->end || !last) && !s->error) {
    const char *start = s->at;
    if (skip_stack_frame_table(s)) continue;
    bool is_entry = td_scan_keyword(s, "ENTRY");
    if (is_entry && module->entry) td_scan_fail(s, start, td_invalid("the module has a second ENTRY"));
    last = parse_computation(parser);
    if (is_entry) module->entry = last;
  }
  if (!module->entry) module->entry = last;
  if (s->error) return;
  const alias_list *aliases = &header.aliases;
  td_scan_fail(s, aliases->start, td_module_add_aliases(module, aliases->paths.items, aliases->paths.count));
  if (!parser->reader.saw_shardings) return;
  open_leaves(s->arena, header.open_parameters, module->entry->parameters.count, module->entry->parameters.items);
  open_leaves(s->arena, header.open_results, 1, &module->entry->root);
}

static td_status run_parser(void *context) {
  td_parser *parser = context;
  parser->module = td_module_new(parser->scanner.arena, NULL);
  parse_module(parser);
  return NULL;
}

td_status td_parse_module(td_arena *arena, td_bytes text, td_module **module) {
  td_parser parser = {td_scanner_of(arena, text), {.most_parameters = text.size / strlen("parameter(0)")}};
  td_status exhausted = td_arena_guard(arena, run_parser, &parser);
  td_scan_fail(&parser.scanner, parser.scanner.at, exhausted);
  *module = parser.scanner.error ? NULL : parser.module;
  return parser.scanner.error;
}
