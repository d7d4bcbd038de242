#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/ptx/parser.h"

void sim_reject(sim_parser *parser, const char *format, ...) {
  int used = snprintf(parser->message, SIM_MESSAGE_BYTES, "line %u: ", parser->token.line);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(parser->message + used, SIM_MESSAGE_BYTES - used, format, arguments);
  va_end(arguments);
  longjmp(parser->failure, 1);
}

void sim_reject_token(sim_parser *parser, const char *cause, sim_token token) {
  parser->token = token;
  sim_reject(parser, "%s '%.*s'", cause, token.length, token.text);
}

static bool is_in_word(char letter) {
  return isalnum((unsigned char)letter) || letter == '_' || letter == '$' || letter == '%' || letter == '.';
}

sim_token sim_take(sim_parser *parser) {
  sim_token taken = parser->token;
  const char *at = taken.text + taken.length;
  for (;;) {
    if (at[0] == '/' && at[1] == '/') at = strchrnul(at, '\n');
    if (!isspace((unsigned char)*at)) break;
    parser->token.line += *at++ == '\n';
  }
  const char *end = at;
  while (is_in_word(*end)) end++;
  parser->token.text = at;
  parser->token.length = (int)(end - at) + (end == at && *at);
  if (!taken.length && !*taken.text) sim_reject(parser, "the text ends too soon");
  return taken;
}

bool sim_is(sim_token token, const char *text) {
  return *token.text == *text && !strncmp(token.text, text, token.length) && !text[token.length];
}

bool sim_accept(sim_parser *parser, const char *text) {
  if (!sim_is(parser->token, text)) return false;
  sim_take(parser);
  return true;
}

void sim_expect(sim_parser *parser, const char *text) {
  if (sim_accept(parser, text)) return;
  sim_reject(parser, "expected '%s' before '%.*s'", text, parser->token.length, parser->token.text);
}

uint64_t sim_take_number(sim_parser *parser) {
  bool is_negative = sim_accept(parser, "-");
  sim_token token = sim_take(parser);
  bool is_float = token.text[0] == '0' && token.length > 2 && strchr("fFdD", token.text[1]);
  char *end;
  uint64_t value = is_float ? strtoull(token.text + 2, &end, 16) : strtoull(token.text, &end, 0);
  if (end + (*end == 'U') != token.text + token.length || (is_float && is_negative)) {
    sim_reject_token(parser, "unknown number", token);
  }
  return is_negative ? -value : value;
}

const sim_type *sim_find_type(sim_token name) {
  static const sim_type types[] = {
      {"b8", 'b', 8},      {"b16", 'b', 16},    {"b32", 'b', 32},   {"b64", 'b', 64},   {"u8", 'u', 8},
      {"u16", 'u', 16},    {"u32", 'u', 32},    {"u64", 'u', 64},   {"s8", 's', 8},     {"s16", 's', 16},
      {"s32", 's', 32},    {"s64", 's', 64},    {"f16", 'f', 16},   {"f32", 'f', 32},   {"f64", 'f', 64},
      {"pred", 'p', 1},    {"bf16", 'f', 16},   {"u16x2", 'u', 32}, {"s16x2", 's', 32}, {"f16x2", 'f', 32},
      {"bf16x2", 'f', 32}, {"e4m3x2", 'f', 16}, {"tf32", 'f', 32},
  };
  for (size_t i = 0; i < TD_COUNT(types); i++) {
    if (sim_is(name, types[i].name)) return &types[i];
  }
  return NULL;
}

sim_symbol *sim_declare(sim_parser *parser, sim_token name, sim_symbol symbol) {
  void **place = td_map_slot(&parser->arena, &parser->symbols, name.text, name.length);
  symbol.shadowed = *place;
  TD_PUSH(&parser->arena, &parser->declared, place);
  return *place = TD_COPY(&parser->arena, sim_symbol, &symbol, 1);
}

void sim_close_scope(sim_parser *parser, size_t declared_before) {
  while (parser->declared.count > declared_before) {
    void **place = parser->declared.items[--parser->declared.count];
    *place = ((sim_symbol *)*place)->shadowed;
  }
}

sim_symbol *sim_find_symbol(sim_parser *parser, sim_token name) {
  return td_map_get(&parser->symbols, name.text, name.length);
}

sim_label *sim_label_named(sim_parser *parser, sim_token name) {
  void **place = td_map_slot(&parser->arena, &parser->body->labels, name.text, name.length);
  if (!*place) *place = TD_COPY(&parser->arena, sim_label, &(sim_label){name}, 1);
  return *place;
}

uint32_t sim_constant(sim_parser *parser, uint64_t value) {
  sim_kernel *kernel = parser->kernel;
  void **place = td_map_slot(&parser->arena, &parser->constants, &value, sizeof value);
  if (!*place) {
    *place = TD_COPY(&parser->arena, uint32_t, &kernel->row_count, 1);
    TD_PUSH(&parser->module->arena, &kernel->constants, (sim_uniform){.row = kernel->row_count++, .value = value});
  }
  return *(uint32_t *)*place;
}

// A kernel has room only for the variables that it names.
static uint64_t address_of(sim_parser *parser, sim_symbol *variable) {
  sim_kernel *kernel = parser->kernel;
  if (variable->space == SIM_GLOBAL || variable->placed_in == kernel) return variable->address;
  sim_frame *frame = variable->space == SIM_SHARED ? &kernel->shared : &kernel->local;
  uint64_t offset = TD_ROUND_UP(frame->bytes, 16);
  variable->placed_in = kernel;
  variable->address = sim_address(variable->space, frame->variables.count);
  TD_PUSH(&parser->module->arena, &frame->variables, (sim_variable){offset, variable->count});
  frame->bytes = offset + variable->count;
  return variable->address;
}

uint32_t sim_take_operand(sim_parser *parser) {
  if (isdigit((unsigned char)*parser->token.text) || sim_is(parser->token, "-")) {
    return sim_constant(parser, sim_take_number(parser));
  }
  if (sim_accept(parser, "_")) return SIM_ROW_SINK;
  sim_token name = sim_take(parser), stem = name;
  sim_symbol *symbol = sim_find_symbol(parser, name);
  if (symbol && symbol->kind == SIM_VARIABLE) return sim_constant(parser, address_of(parser, symbol));
  uint64_t index = 0;
  if (!symbol) {
    while (isdigit((unsigned char)stem.text[stem.length - 1])) stem.length--;
    symbol = sim_find_symbol(parser, stem);
    index = strtoull(stem.text + stem.length, NULL, 10);
  }
  if (!symbol || symbol->kind != SIM_REGISTERS || index >= symbol->count) {
    sim_reject_token(parser, "unknown operand", name);
  }
  if (!symbol->rows[index]) symbol->rows[index] = parser->kernel->row_count++;
  return symbol->rows[index];
}
