// Directives, declarations and scopes. A call is decoded by reading the function's text again in its place.
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/ptx/parser.h"

enum { MAX_CALL_DEPTH = 16, MAX_DECLARED_COUNT = 1 << 26 };

typedef struct declaration {
  sim_token name;
  const sim_type *type;
  uint64_t bytes;
  bool is_array;
} declaration;

static const sim_type *take_type(sim_parser *parser) {
  sim_token token = sim_take(parser);
  const sim_type *type = sim_find_type((sim_token){token.text + 1, token.length - 1});
  if (!type || *token.text != '.') sim_reject_token(parser, "unknown type", token);
  return type;
}

static uint64_t take_count(sim_parser *parser, const char *closer) {
  uint64_t count = sim_take_number(parser);
  if (count > MAX_DECLARED_COUNT) sim_reject(parser, "the declaration is too large");
  sim_expect(parser, closer);
  return count;
}

static declaration take_declaration(sim_parser *parser) {
  if (sim_accept(parser, ".align")) sim_take_number(parser);
  declaration result = {.type = take_type(parser)};
  result.name = sim_take(parser);
  result.is_array = sim_accept(parser, "[");
  uint64_t count = !result.is_array ? 1 : sim_accept(parser, "]") ? 0 : take_count(parser, "]");
  result.bytes = result.type->bits / 8 * count;
  return result;
}

static void parse_variable(sim_parser *parser, sim_space space) {
  declaration variable = take_declaration(parser);
  sim_declare(parser, variable.name, (sim_symbol){SIM_VARIABLE, .count = variable.bytes, .space = space});
  sim_expect(parser, ";");
}

static void parse_table(sim_parser *parser) {
  sim_module *module = parser->module;
  declaration table = take_declaration(parser);
  uint8_t *data = TD_NEW(&module->arena, uint8_t, table.bytes);
  if (sim_accept(parser, "=")) {
    if (table.is_array) sim_expect(parser, "{");
    uint64_t offset = 0, step = table.type->bits / 8;
    do {
      uint64_t value = sim_take_number(parser);
      if (offset == table.bytes) sim_reject_token(parser, "too many values for", table.name);
      memcpy(data + offset, &value, step);
      offset += step;
    } while (sim_accept(parser, ","));
    if (table.is_array) sim_expect(parser, "}");
  }
  sim_expect(parser, ";");
  if (module->tables.count == SIM_MAX_TABLES) sim_reject(parser, "too many global variables");
  uint64_t address = sim_address(SIM_GLOBAL, module->tables.count);
  sim_declare(parser, table.name, (sim_symbol){SIM_VARIABLE, .space = SIM_GLOBAL, .address = address});
  TD_PUSH(&module->arena, &module->tables, (sim_region){data, table.bytes});
}

static void parse_registers(sim_parser *parser) {
  take_type(parser);
  do {
    sim_token name = sim_take(parser);
    uint64_t count = sim_accept(parser, "<") ? take_count(parser, ">") : 1;
    sim_declare(parser, name, (sim_symbol){SIM_REGISTERS, TD_NEW(&parser->arena, uint32_t, count), count});
  } while (sim_accept(parser, ","));
  sim_expect(parser, ";");
}

static void parse_block(sim_parser *parser);

static void parse_statement(sim_parser *parser) {
  if (sim_is(parser->token, "{")) {
    parse_block(parser);
  } else if (sim_accept(parser, ".reg")) {
    parse_registers(parser);
  } else if (sim_accept(parser, ".shared")) {
    parse_variable(parser, SIM_SHARED);
  } else if (sim_accept(parser, ".local") || sim_accept(parser, ".param")) {
    parse_variable(parser, SIM_LOCAL);
  } else if (sim_accept(parser, ".pragma")) {
    while (!sim_accept(parser, ";")) sim_take(parser);
  } else {
    parser->pattern = (sim_instruction){.line = parser->token.line};
    if (sim_accept(parser, "@")) {
      parser->pattern.guard_is_negated = sim_accept(parser, "!");
      parser->pattern.guard = sim_take_operand(parser);
    }
    sim_token word = sim_take(parser);
    if (sim_accept(parser, ":")) {
      sim_label *label = sim_label_named(parser, word);
      if (label->is_defined) sim_reject_token(parser, "repeated label", word);
      *label = (sim_label){word, true, parser->kernel->code.count};
    } else {
      sim_decode(parser, word);
      sim_expect(parser, ";");
    }
  }
}

static void parse_block(sim_parser *parser) {
  size_t scope = parser->declared.count;
  sim_expect(parser, "{");
  while (!sim_accept(parser, "}")) parse_statement(parser);
  sim_close_scope(parser, scope);
}

static void parse_body(sim_parser *parser) {
  sim_body *outer = parser->body, body = {.depth = outer ? outer->depth + 1 : 0};
  if (body.depth > MAX_CALL_DEPTH) sim_reject(parser, "calls are recursive");
  parser->body = &body;
  parse_block(parser);
  parser->body = outer;
  body.end = (sim_label){.is_defined = true, .instruction = parser->kernel->code.count};
  for (size_t i = 0; i < body.jumps.count; i++) {
    const sim_label *label = body.jumps.items[i].label;
    if (!label->is_defined) sim_reject_token(parser, "unknown label", label->name);
    parser->kernel->code.items[body.jumps.items[i].instruction].immediate = (int64_t)label->instruction;
  }
}

typedef TD_VECTOR(sim_symbol) argument_list;

static void take_arguments(sim_parser *parser, argument_list *arguments) {
  if (!sim_accept(parser, "(")) return;
  for (; !sim_accept(parser, ")"); sim_accept(parser, ",")) {
    sim_token name = parser->token;
    sim_take_operand(parser);  // Places the variable.
    const sim_symbol *symbol = sim_find_symbol(parser, name);
    if (!symbol || symbol->space != SIM_LOCAL) sim_reject_token(parser, "unknown argument", name);
    TD_PUSH(&parser->arena, arguments, *symbol);
  }
}

// The function's parameters become other names for the caller's variables.
static void bind_arguments(sim_parser *parser, argument_list *arguments) {
  if (!sim_accept(parser, "(")) return;
  for (; !sim_accept(parser, ")"); sim_accept(parser, ",")) {
    sim_expect(parser, ".param");
    sim_token name = take_declaration(parser).name;
    if (!arguments->count--) sim_reject_token(parser, "a call has no argument for", name);
    sim_declare(parser, name, *arguments->items++);
  }
}

void sim_inline_call(sim_parser *parser) {
  if (parser->pattern.guard) sim_reject(parser, "a call has a guard");
  argument_list arguments = {0};
  take_arguments(parser, &arguments);
  sim_accept(parser, ",");
  sim_token name = sim_take(parser);
  sim_accept(parser, ",");
  take_arguments(parser, &arguments);
  const sim_symbol *function = sim_find_symbol(parser, name);
  if (!function || function->kind != SIM_FUNCTION) sim_reject_token(parser, "unknown function", name);

  sim_token resume = parser->token;
  size_t scope = parser->declared.count;
  parser->token = function->definition;
  bind_arguments(parser, &arguments);
  sim_take(parser);
  bind_arguments(parser, &arguments);
  parse_body(parser);
  sim_close_scope(parser, scope);
  parser->token = resume;
}

static void parse_parameters(sim_parser *parser) {
  sim_kernel *kernel = parser->kernel;
  uint64_t total = 0;
  sim_expect(parser, "(");
  for (; !sim_accept(parser, ")"); sim_accept(parser, ",")) {
    sim_expect(parser, ".param");
    declaration parameter = take_declaration(parser);
    if (parameter.is_array || !parameter.bytes) sim_reject_token(parser, "unknown kind of parameter", parameter.name);
    uint32_t *row = TD_COPY(&parser->arena, uint32_t, &kernel->row_count, 1);
    sim_declare(parser, parameter.name, (sim_symbol){SIM_PARAMETER, row, parameter.bytes});
    TD_PUSH(&parser->module->arena, &kernel->parameters, (sim_uniform){kernel->row_count++, parameter.bytes});
    total = TD_ROUND_UP(total, parameter.bytes) + parameter.bytes;
  }
  if (total > (parser->module->version >= 81 ? SIM_MAX_WIDE_PARAMETER_BYTES : SIM_MAX_PARAMETER_BYTES)) {
    sim_reject(parser, "%s has too many bytes of parameters: %zu", kernel->name, total);
  }
}

static uint32_t take_thread_count(sim_parser *parser) {
  uint32_t product = 1;
  do product *= sim_take_number(parser);
  while (sim_accept(parser, ","));
  return product;
}

static void parse_kernel(sim_parser *parser) {
  td_arena *arena = &parser->module->arena;
  sim_token name = sim_take(parser);
  void **place = td_map_slot(arena, &parser->module->kernels, name.text, name.length);
  if (*place || memchr(name.text, '.', name.length)) sim_reject_token(parser, "bad or repeated kernel name", name);
  sim_kernel *kernel = *place = parser->kernel = TD_NEW(arena, sim_kernel, 1);
  *kernel = (sim_kernel){parser->module, td_arena_printf(arena, "%.*s", name.length, name.text),
                         .row_count = SIM_ROW_SCRATCH + SIM_SCRATCH_ROWS, .max_threads = SIM_MAX_BLOCK_THREADS,
                         .narrowest_access = 16};
  parser->constants = (td_map){0};
  size_t scope = parser->declared.count;
  parse_parameters(parser);
  while (!sim_is(parser->token, "{")) {
    sim_token directive = sim_take(parser);
    if (sim_is(directive, ".maxntid")) {
      kernel->max_threads = take_thread_count(parser);
    } else if (sim_is(directive, ".reqntid")) {
      kernel->required_threads = take_thread_count(parser);
    } else if (sim_is(directive, ".minnctapersm") || sim_is(directive, ".maxnreg")) {
      sim_take_number(parser);
    } else {
      sim_reject_token(parser, "unknown directive", directive);
    }
  }
  parse_body(parser);
  sim_close_scope(parser, scope);
  TD_PUSH(arena, &kernel->code, (sim_instruction){.kind = SIM_EXIT});
  if (kernel->shared.bytes > SIM_MAX_SHARED_BYTES || kernel->local.bytes > SIM_MAX_LOCAL_BYTES) {
    sim_reject(parser, "%s has too much memory: %zu bytes shared and %zu local", kernel->name, kernel->shared.bytes,
               kernel->local.bytes);
  }
  kernel->allowed_dynamic_bytes = SIM_MAX_SHARED_BYTES - kernel->shared.bytes;
}

// Returns whether there was a body, and not just a semicolon.
static bool skip_definition(sim_parser *parser) {
  while (!sim_accept(parser, "{")) {
    if (sim_is(sim_take(parser), ";")) return false;
  }
  for (int depth = 1; depth;) {
    sim_token token = sim_take(parser);
    depth += sim_is(token, "{") - sim_is(token, "}");
  }
  return true;
}

static void note_function(sim_parser *parser) {
  sim_token start = parser->token;
  if (sim_accept(parser, "(")) {
    while (!sim_accept(parser, ")")) sim_take(parser);
  }
  sim_token name = sim_take(parser);
  if (skip_definition(parser)) sim_declare(parser, name, (sim_symbol){SIM_FUNCTION, .definition = start});
}

static void parse_header(sim_parser *parser) {
  sim_take(parser);
  sim_expect(parser, ".version");
  char *end;
  long major = strtol(sim_take(parser).text, &end, 10);
  parser->module->version = (int)(major * 10 + (*end == '.' ? strtol(end + 1, NULL, 10) : 0));
  sim_expect(parser, ".target");
  sim_token target = sim_take(parser);
  if (!strncmp(target.text, "sm_", 3)) parser->module->target = (int)strtol(target.text + 3, &end, 10);
  if (end != target.text + target.length) sim_reject_token(parser, "unknown target", target);
  sim_expect(parser, ".address_size");
  sim_expect(parser, "64");
}

static void parse_module(sim_parser *parser) {
  static const struct {
    const char *name;
    uint32_t row;
  } specials[] = {{"%tid.x", SIM_ROW_THREAD},
                  {"%laneid", SIM_ROW_LANE},
                  {"%ctaid.x", SIM_ROW_BLOCK},
                  {"%ntid.x", SIM_ROW_THREADS},
                  {"%nctaid.x", SIM_ROW_BLOCKS}};
  for (size_t i = 0; i < TD_COUNT(specials); i++) {
    sim_declare(parser, (sim_token){specials[i].name, (int)strlen(specials[i].name)},
                (sim_symbol){SIM_REGISTERS, TD_COPY(&parser->arena, uint32_t, &specials[i].row, 1), 1});
  }
  parse_header(parser);
  // Kernels wait until every function that they may call has been seen.
  TD_VECTOR(sim_token) kernels = {0};
  while (parser->token.length) {
    sim_token directive = sim_take(parser);
    if (sim_is(directive, ".entry")) {
      TD_PUSH(&parser->arena, &kernels, parser->token);
      skip_definition(parser);
    } else if (sim_is(directive, ".func")) {
      note_function(parser);
    } else if (sim_is(directive, ".global") || sim_is(directive, ".const")) {
      parse_table(parser);
    } else if (sim_is(directive, ".shared")) {
      parse_variable(parser, SIM_SHARED);
    } else if (!sim_is(directive, ".visible") && !sim_is(directive, ".weak") && !sim_is(directive, ".extern")) {
      sim_reject_token(parser, "unknown directive", directive);
    }
  }
  for (size_t i = 0; i < kernels.count; i++) {
    parser->token = kernels.items[i];
    parse_kernel(parser);
  }
}

static bool try_to_parse(sim_parser *parser) {
  if (setjmp(parser->failure)) return false;
  parse_module(parser);
  return true;
}

bool sim_parse(sim_module *module, const char *text, char message[SIM_MESSAGE_BYTES]) {
  *message = '\0';
  sim_parser parser = {.module = module, .token = {text, .line = 1}, .message = message};
  bool is_parsed = try_to_parse(&parser);
  td_arena_free(&parser.arena);
  return is_parsed;
}
