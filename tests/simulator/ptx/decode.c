// Turns an instruction into one or a few steps of the interpreter.
#include <fenv.h>
#include <stdio.h>
#include <string.h>

#include "core/base/types.h"
#include "tests/simulator/ptx/operations.h"
#include "tests/simulator/ptx/parser.h"

enum { MAX_MODIFIERS = 10, MAX_NAME_BYTES = 64 };

// Decoders take the modifiers that they know. Any that is left makes the instruction unknown.
typedef struct decoder {
  sim_parser *parser;
  sim_token spelling, opcode, modifiers[MAX_MODIFIERS];
  int modifier_count;
  int rounding;  // For the next step that rounds.
} decoder;

typedef struct sources {
  uint32_t rows[4];
} sources;
#define SOURCES(...) ((sources){{__VA_ARGS__}})

static _Noreturn void reject(decoder *d) {
  sim_reject_token(d->parser, "unknown instruction", d->spelling);
}

static bool take_modifier(decoder *d, const char *name) {
  for (int i = 0; i < d->modifier_count; i++) {
    if (!sim_is(d->modifiers[i], name)) continue;
    memmove(&d->modifiers[i], &d->modifiers[i + 1], (--d->modifier_count - i) * sizeof(sim_token));
    return true;
  }
  return false;
}

// The index of the first of these modifiers that is there, or -1.
static int take_choice(decoder *d, const char *const *names) {
  for (int i = 0; names[i]; i++) {
    if (take_modifier(d, names[i])) return i;
  }
  return -1;
}
#define TAKE_CHOICE(d, ...) take_choice(d, (const char *const[]){__VA_ARGS__, NULL})

static const sim_type *take_last_type(decoder *d) {
  const sim_type *type = d->modifier_count ? sim_find_type(d->modifiers[--d->modifier_count]) : NULL;
  if (!type) reject(d);
  return type;
}

static int take_rounding(decoder *d) {
  static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
  return modes[1 + TAKE_CHOICE(d, "rz", "rm", "rp", "rn")];
}

static uint32_t next_operand(decoder *d) {
  sim_expect(d->parser, ",");
  return sim_take_operand(d->parser);
}

// One operand, or up to four in braces.
static int take_vector(decoder *d, uint32_t rows[4]) {
  bool has_braces = sim_accept(d->parser, "{");
  int count = 0;
  do rows[count++] = sim_take_operand(d->parser);
  while (has_braces && count < 4 && sim_accept(d->parser, ","));
  if (has_braces) sim_expect(d->parser, "}");
  return count;
}

static uint32_t scratch(decoder *d) {
  return SIM_ROW_SCRATCH + d->parser->scratch++ % SIM_SCRATCH_ROWS;
}

static uint32_t constant(decoder *d, uint64_t value) {
  return sim_constant(d->parser, value);
}

static sim_instruction *append(decoder *d, sim_kind kind) {
  sim_kernel *kernel = d->parser->kernel;
  d->parser->pattern.kind = kind;
  TD_PUSH(&kernel->module->arena, &kernel->code, d->parser->pattern);
  return &kernel->code.items[kernel->code.count - 1];
}

// The operation `stem`.`type`, or `stem` if there is no type.
static const sim_operation *find(decoder *d, const char *stem, const sim_type *type) {
  char name[2 * MAX_NAME_BYTES], *end = stpcpy(name, stem);
  if (type) {
    stpcpy(stpcpy(end, "."), type->name);
    if (type->family == 'b') end[1] = 'u';
  }
  const sim_operation *operation = sim_find_operation(name);
  if (!operation) reject(d);
  return operation;
}

static uint32_t compute(decoder *d, const char *stem, const sim_type *type, uint32_t to, sources from) {
  sim_instruction *instruction = append(d, SIM_COMPUTE);
  instruction->compute = find(d, stem, type)->compute;
  instruction->operands[0] = to;
  memcpy(&instruction->operands[1], from.rows, sizeof from.rows);
  return to;
}

static sim_instruction *last_step(decoder *d) {
  return &d->parser->kernel->code.items[d->parser->kernel->code.count - 1];
}

static void round_last_step(decoder *d) {
  if (d->rounding == FE_TONEAREST) return;
  last_step(d)->kind = SIM_ROUNDED;
  last_step(d)->immediate = d->rounding;
}

static uint32_t extend(decoder *d, const sim_type *type, uint32_t to, uint32_t from) {
  return compute(d, type->family == 's' ? "SignExtend" : "ZeroExtend", NULL, to,
                 SOURCES(from, constant(d, 64 - type->bits)));
}

static void decode_arithmetic(decoder *d) {
  const sim_type *type = take_last_type(d);
  bool is_float = type->family == 'f';
  bool flushes = is_float && take_modifier(d, "ftz"), saturates = is_float && take_modifier(d, "sat");
  if (is_float && TAKE_CHOICE(d, "approx", "full") < 0) d->rounding = take_rounding(d);
  char stem[MAX_NAME_BYTES], *end = mempcpy(stem, d->opcode.text, d->opcode.length);
  for (int i = 0; i < d->modifier_count; i++) end = mempcpy(end, d->modifiers[i].text - 1, d->modifiers[i].length + 1);
  *end = '\0';
  d->modifier_count = 0;

  int source_count = find(d, stem, type)->source_count;
  uint32_t to = sim_take_operand(d->parser);
  sources from = {0};
  for (int i = 0; i < source_count; i++) {
    from.rows[i] = next_operand(d);
    if (flushes) from.rows[i] = compute(d, "Flush", type, scratch(d), SOURCES(from.rows[i]));
  }
  compute(d, stem, type, to, from);
  round_last_step(d);
  if (flushes && !sim_is(d->opcode, "setp")) compute(d, "Flush", type, to, SOURCES(to));
  if (saturates) compute(d, "Saturate", type, to, SOURCES(to));
}

// add, sub and mad, which may take and leave a carry.
static void decode_carrying(decoder *d) {
  bool takes_carry = d->opcode.length == 4, leaves_carry = take_modifier(d, "cc");
  if (!takes_carry && !leaves_carry) {
    decode_arithmetic(d);
    return;
  }
  const sim_type *type = take_last_type(d);
  uint32_t to = sim_take_operand(d->parser), left = next_operand(d), right = next_operand(d);
  if (*d->opcode.text == 'm') {
    int half = TAKE_CHOICE(d, "lo", "hi");
    if (half < 0) reject(d);
    left = compute(d, half ? "mul.hi" : "mul.lo", type, scratch(d), SOURCES(left, right));
    right = next_operand(d);
  }
  bool subtracts = *d->opcode.text == 's';
  sources from = SOURCES(left, right, takes_carry ? SIM_ROW_CARRY : constant(d, 0));
  uint32_t result = compute(d, subtracts ? "Difference" : "Sum", NULL, scratch(d), from);
  sim_type word = {type->name, 'b'};
  if (leaves_carry) compute(d, subtracts ? "Borrow" : "Carry", &word, SIM_ROW_CARRY, from);
  compute(d, "Move", NULL, to, SOURCES(result));
}

static void decode_move(decoder *d) {
  int bits = take_last_type(d)->bits;
  uint32_t to[4], from[4];
  int to_count = take_vector(d, to);
  sim_expect(d->parser, ",");
  int from_count = take_vector(d, from);
  uint32_t whole = from[0];
  for (int i = 1, width = bits / from_count; i < from_count; i++) {
    whole =
        compute(d, "bfi.u64", NULL, scratch(d), SOURCES(from[i], whole, constant(d, i * width), constant(d, width)));
  }
  for (int i = 1; i < to_count; i++) {
    compute(d, "shr.u64", NULL, to[i], SOURCES(whole, constant(d, i * bits / to_count)));
  }
  compute(d, "Move", NULL, to[0], SOURCES(whole));
}

static uint32_t widen(decoder *d, const sim_type *type, uint32_t value) {
  return type->bits == 64 ? value : compute(d, "Widen", type, scratch(d), SOURCES(value));
}

static void narrow(decoder *d, const sim_type *type, uint32_t to, uint32_t value) {
  if (type->bits == 16 && d->rounding != FE_TONEAREST) reject(d);
  compute(d, type->bits == 64 ? "Move" : "Narrow", type->bits == 64 ? NULL : type, to, SOURCES(value));
  round_last_step(d);
}

static void convert_integer(decoder *d, const sim_type *to_type, uint32_t to, const sim_type *type, uint32_t value) {
  if (to_type->family != 'f') {
    if (type->bits < to_type->bits) value = extend(d, type, scratch(d), value);
    extend(d, to_type, to, value);
    return;
  }
  d->rounding = take_rounding(d);
  value = extend(d, type, scratch(d), value);
  bool is_half = to_type->bits == 16;
  compute(d, type->family == 's' ? "FromSigned" : "FromUnsigned", is_half ? &(sim_type){"f64"} : to_type, to,
          SOURCES(value));
  round_last_step(d);
  if (is_half) narrow(d, to_type, to, to);
}

static void convert_float(decoder *d, const sim_type *to_type, uint32_t to, const sim_type *type, uint32_t value) {
  static const char *const roundings[] = {"Round.rni.f64", "Round.rzi.f64", "Round.rmi.f64", "Round.rpi.f64"};
  bool flushes = take_modifier(d, "ftz"), saturates = take_modifier(d, "sat");
  if (flushes && type->bits == 32) value = compute(d, "Flush", type, scratch(d), SOURCES(value));
  value = widen(d, type, value);
  int integral = TAKE_CHOICE(d, "rni", "rzi", "rmi", "rpi");
  if (integral >= 0) value = compute(d, roundings[integral], NULL, scratch(d), SOURCES(value));
  if (to_type->family == 'f') {
    if (saturates) value = compute(d, "Saturate.f64", NULL, scratch(d), SOURCES(value));
    d->rounding = take_rounding(d);
    narrow(d, to_type, to, value);
    if (flushes && to_type->bits == 32) compute(d, "Flush", to_type, to, SOURCES(to));
    return;
  }
  if (integral < 0) reject(d);
  bool is_signed = to_type->family == 's';
  uint64_t highest = td_low_bits(to_type->bits - is_signed);
  // NaN gives 0 only if neither type has 64 bits.
  uint64_t for_nan = type->bits == 64 || to_type->bits == 64 ? (is_signed ? ~highest : highest / 2 + 1) : 0;
  compute(d, "ToInteger", NULL, to,
          SOURCES(value, constant(d, is_signed ? ~highest : 0), constant(d, highest), constant(d, for_nan)));
}

static bool is_pair(const sim_type *type) {
  return type->family == 'f' && strstr(type->name, "x2");
}

static void decode_convert(decoder *d) {
  // These are operations of their own.
  for (const char *const *name = (const char *const[]){"f16x2", "bf16x2", "tf32", NULL}; *name; name++) {
    if (d->modifier_count != 3 || !sim_is(d->modifiers[1], *name)) continue;
    decode_arithmetic(d);
    return;
  }
  const sim_type *type = take_last_type(d), *to_type = take_last_type(d);
  if (is_pair(type) || is_pair(to_type)) reject(d);
  uint32_t to = sim_take_operand(d->parser), value = next_operand(d);
  (type->family == 'f' ? convert_float : convert_integer)(d, to_type, to, type, value);
}

// Parameters of functions live in local memory, and constants in global memory.
static sim_space take_space(decoder *d) {
  static const sim_space spaces[] = {SIM_GENERIC, SIM_GLOBAL, SIM_GLOBAL, SIM_SHARED, SIM_LOCAL, SIM_LOCAL};
  return spaces[1 + TAKE_CHOICE(d, "global", "const", "shared", "local", "param")];
}

// An address names its space, so it is the same as a generic one.
static void decode_convert_address(decoder *d) {
  take_modifier(d, "to");
  if (take_space(d) == SIM_GENERIC) reject(d);
  decode_move(d);
}

static int64_t take_displacement(decoder *d) {
  int64_t displacement = sim_accept(d->parser, "+") ? (int64_t)sim_take_number(d->parser) : 0;
  sim_expect(d->parser, "]");
  return displacement;
}

static void load_parameter(decoder *d, const sim_symbol *parameter, const sim_type *type, uint32_t to) {
  sim_token name = sim_take(d->parser);
  uint64_t offset = take_displacement(d);
  if (offset >= parameter->count || offset + type->bits / 8 > parameter->count) {
    sim_reject_token(d->parser, "a load outside", name);
  }
  extend(d, type, to, compute(d, "shr.u64", NULL, to, SOURCES(*parameter->rows, constant(d, 8 * offset))));
}

static void decode_access(decoder *d) {
  sim_parser *parser = d->parser;
  bool is_load = sim_is(d->opcode, "ld");
  const sim_type *type = take_last_type(d);
  sim_instruction access = parser->pattern;
  access.kind = is_load ? SIM_LOAD : SIM_STORE;
  access.space = take_space(d);
  access.bytes = type->bits / 8;
  access.count = 1 << (1 + TAKE_CHOICE(d, "v2", "v4"));
  access.is_signed = type->family == 's';
  access.is_noncoherent = is_load && take_modifier(d, "nc");
  take_modifier(d, "volatile");
  uint32_t bytes = access.bytes * access.count;
  if (!bytes || bytes > 16) reject(d);

  if (is_load && (take_vector(d, &access.operands[1]) != access.count || !sim_accept(parser, ","))) reject(d);
  sim_expect(parser, "[");
  const sim_symbol *base = sim_find_symbol(parser, parser->token);
  if (base && base->kind == SIM_PARAMETER && is_load && access.count == 1) {
    load_parameter(d, base, type, access.operands[1]);
    return;
  }
  access.operands[0] = sim_take_operand(parser);
  access.immediate = take_displacement(d);
  if (!is_load && (!sim_accept(parser, ",") || take_vector(d, &access.operands[1]) != access.count)) reject(d);
  *append(d, access.kind) = access;
  if (access.space != SIM_LOCAL) parser->kernel->narrowest_access = TD_MIN(parser->kernel->narrowest_access, bytes);
}

static void decode_shuffle(decoder *d) {
  int mode = TAKE_CHOICE(d, "up", "down", "bfly", "idx");
  if (mode < 0 || !take_modifier(d, "sync") || !take_modifier(d, "b32")) reject(d);
  sim_instruction *shuffle = append(d, SIM_SHUFFLE);
  shuffle->immediate = mode;
  shuffle->operands[0] = sim_take_operand(d->parser);
  if (sim_accept(d->parser, "|")) shuffle->operands[5] = sim_take_operand(d->parser);
  for (int i = 1; i < 5; i++) shuffle->operands[i] = next_operand(d);
}

static void require_modifiers(decoder *d, const char *const *names) {
  for (; *names; names++) {
    if (!take_modifier(d, *names)) reject(d);
  }
}
#define REQUIRE_MODIFIERS(d, ...) require_modifiers(d, (const char *const[]){__VA_ARGS__, NULL})

// An access of 16 bytes.
static sim_instruction take_wide_access(decoder *d, sim_kind kind, sim_space space) {
  sim_instruction access = d->parser->pattern;
  access.kind = kind;
  access.space = space;
  access.bytes = access.count = 4;
  sim_expect(d->parser, "[");
  access.operands[0] = sim_take_operand(d->parser);
  access.immediate = take_displacement(d);
  return access;
}

// Each lane loads a row, with all the checks of a load, and then the warp deals the elements out.
static void decode_matrix_load(decoder *d) {
  REQUIRE_MODIFIERS(d, "sync", "aligned", "m8n8", "x4", "shared", "b16");
  sim_instruction spread = d->parser->pattern;
  spread.kind = SIM_SPREAD;
  spread.is_transposed = take_modifier(d, "trans");
  if (take_vector(d, spread.operands) != 4) reject(d);
  sim_expect(d->parser, ",");
  sim_instruction load = take_wide_access(d, SIM_LOAD, SIM_SHARED);
  for (int i = 0; i < 4; i++) load.operands[1 + i] = spread.operands[4 + i] = scratch(d);
  *append(d, load.kind) = load;
  *append(d, spread.kind) = spread;
}

// A cp.async is done at once. Other threads see it after a barrier, and that checks that it has been waited for.
static void decode_copy(decoder *d) {
  REQUIRE_MODIFIERS(d, "async");
  bool starts = !take_modifier(d, "wait_all");
  append(d, SIM_COPYING)->immediate = starts;
  if (!starts) return;
  REQUIRE_MODIFIERS(d, "cg", "shared", "global");
  sim_instruction store = take_wide_access(d, SIM_STORE, SIM_SHARED);
  sim_expect(d->parser, ",");
  sim_instruction load = take_wide_access(d, SIM_LOAD, SIM_GLOBAL);
  if (next_operand(d) != constant(d, 16)) reject(d);
  uint32_t source_bytes = sim_is(d->parser->token, ",") ? next_operand(d) : constant(d, 16);
  for (int i = 1; i <= 4; i++) load.operands[i] = store.operands[i] = scratch(d);
  *append(d, load.kind) = load;
  for (int i = 1; i <= 4; i++) {
    uint32_t is_read = compute(d, "setp.ge.u32", NULL, scratch(d), SOURCES(source_bytes, constant(d, 4 * (uint64_t)i)));
    compute(d, "selp.u32", NULL, load.operands[i], SOURCES(load.operands[i], constant(d, 0), is_read));
  }
  *append(d, store.kind) = store;
}

static void decode_matrix_product(decoder *d) {
  static const struct {
    const char *spelling;
    td_type type;
  } forms[] = {{"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", TD_F16},
               {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", TD_BF16},
               {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", TD_F32},
               {"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", TD_S8}};
  size_t form = 0;
  while (form < TD_COUNT(forms) && !sim_is(d->spelling, forms[form].spelling)) form++;
  if (form == TD_COUNT(forms) || d->parser->module->target < 80) reject(d);
  d->modifier_count = 0;
  sim_instruction *product = append(d, SIM_MULTIPLY);
  product->immediate = forms[form].type;
  uint32_t *operands = product->operands;
  for (int i = 0; i < 4; i++) {
    int count = i == 2 ? 2 : 4;
    if ((i && !sim_accept(d->parser, ",")) || take_vector(d, operands) != count) reject(d);
    operands += count;
  }
}

static void decode_barrier(decoder *d) {
  if (!take_modifier(d, "sync") || sim_take_number(d->parser)) reject(d);
  append(d, SIM_BARRIER);
  d->parser->kernel->has_barrier = true;
}

// bra, and ret, which jumps to the end of the body.
static void decode_jump(decoder *d) {
  sim_parser *parser = d->parser;
  take_modifier(d, "uni");
  const sim_label *label = sim_is(d->opcode, "ret") ? &parser->body->end : sim_label_named(parser, sim_take(parser));
  TD_PUSH(&parser->arena, &parser->body->jumps, (struct sim_jump){parser->kernel->code.count, label});
  append(d, SIM_BRANCH);
}

static void decode_call(decoder *d) {
  take_modifier(d, "uni");
  sim_inline_call(d->parser);
}

static void decode_end(decoder *d) {
  append(d, sim_is(d->opcode, "trap") ? SIM_TRAP : SIM_EXIT);
}

static void split_spelling(decoder *d) {
  const char *at = d->spelling.text, *end = at + d->spelling.length;
  if (d->spelling.length >= MAX_NAME_BYTES || *at < 'a' || *at > 'z') reject(d);
  for (sim_token *part = &d->opcode;; part = &d->modifiers[d->modifier_count++]) {
    const char *dot = memchr(at, '.', end - at);
    *part = (sim_token){at, (int)((dot ? dot : end) - at)};
    if (!dot) return;
    if (d->modifier_count == MAX_MODIFIERS) reject(d);
    at = dot + 1;
  }
}

void sim_decode(sim_parser *parser, sim_token spelling) {
  static const struct {
    const char *opcode;
    void (*decode)(decoder *d);
  } decoders[] = {
      {"mov", decode_move},
      {"cvt", decode_convert},
      {"cvta", decode_convert_address},
      {"ld", decode_access},
      {"st", decode_access},
      {"add", decode_carrying},
      {"addc", decode_carrying},
      {"sub", decode_carrying},
      {"subc", decode_carrying},
      {"mad", decode_carrying},
      {"madc", decode_carrying},
      {"shfl", decode_shuffle},
      {"bar", decode_barrier},
      {"bra", decode_jump},
      {"ret", decode_jump},
      {"call", decode_call},
      {"exit", decode_end},
      {"trap", decode_end},
      {"ldmatrix", decode_matrix_load},
      {"mma", decode_matrix_product},
      {"cp", decode_copy},
  };
  decoder d = {parser, spelling, .rounding = FE_TONEAREST};
  split_spelling(&d);
  size_t i = 0;
  while (i < TD_COUNT(decoders) && !sim_is(d.opcode, decoders[i].opcode)) i++;
  (i < TD_COUNT(decoders) ? decoders[i].decode : decode_arithmetic)(&d);
  if (d.modifier_count) reject(&d);
}
