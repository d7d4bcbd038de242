// The IR section: ops, their regions, and the numbering of values.
#include "compiler/stablehlo/bytecode.h"
#include "core/base/map.h"

enum {
  HAS_ATTRIBUTES = 0x01,
  HAS_RESULTS = 0x02,
  HAS_OPERANDS = 0x04,
  HAS_SUCCESSORS = 0x08,
  HAS_REGIONS = 0x10,
  HAS_USE_ORDERS = 0x20,
  HAS_PROPERTIES = 0x40,
};
enum { IR_SECTION = 4, WORK_PER_CAPTURE = 4 };

typedef struct parser {
  // Each open region has a run of places here, one for each value that it defines directly. They start as NULL.
  mlir_values values;
  td_map captured;  // By region and value.
  int depth;
} parser;

// The innermost open region.
typedef struct frame {
  parser *parser;
  mlir_region *region;
  size_t zero;  // The place of value number 0.
  size_t next;  // The place of its next value.
} frame;

static void define(frame *f, const mlir_cursor *c, mlir_value *value) {
  mlir_expect(c, f->next < f->parser->values.count, "a region defines more values than stated");
  value->region = f->region;
  f->parser->values.items[f->next++] = value;
}

static mlir_value *read_operand(const frame *f, mlir_cursor *c) {
  parser *p = f->parser;
  uint64_t number = mlir_varint(c);
  mlir_value *value = number < p->values.count - f->zero ? p->values.items[f->zero + number] : NULL;
  mlir_expect(c, value, "an operand is not defined before its use");
  for (mlir_region *region = f->region; region != value->region; region = region->outer) {
    const void *key[] = {region, value};
    void **slot = td_map_slot(c->file->arena, &p->captured, (const void *)key, sizeof key);
    if (*slot) break;
    *slot = value;
    mlir_charge(c->file, WORK_PER_CAPTURE);
    TD_PUSH(c->file->arena, &region->captures, value);
  }
  return value;
}

// They say in which order MLIR lists the uses of a value, which changes no meaning.
static void skip_use_orders(mlir_cursor *c, size_t value_count) {
  for (size_t orders = value_count > 1 ? mlir_count(c) : 1; orders; orders--) {
    if (value_count > 1) mlir_varint(c);
    for (uint64_t left = mlir_flagged(c, &(bool){0}); left; left--) mlir_varint(c);
  }
}

static void read_block(frame *f, mlir_cursor *c);

static void read_region(const frame *outer, mlir_cursor *c, bool is_isolated, mlir_region *region) {
  parser *p = outer->parser;
  region->outer = outer->region;
  uint64_t blocks = mlir_varint(c);
  MLIR_SUPPORT(c->file, blocks <= 1, "a region with several blocks is not supported");
  if (!blocks) return;
  MLIR_REQUIRE(c->file, p->depth++ < TD_MAX_CALL_DEPTH, "regions are nested more than %d deep", TD_MAX_CALL_DEPTH);
  size_t first = p->values.count;
  for (size_t left = mlir_count(c); left; left--) TD_PUSH(c->file->arena, &p->values, NULL);
  read_block(&(frame){p, region, is_isolated ? first : outer->zero, first}, c);
  p->values.count = first;
  p->depth--;
}

static void read_regions(const frame *f, mlir_cursor *c, mlir_op *op) {
  bool is_isolated = false;
  uint64_t count = mlir_flagged(c, &is_isolated);
  mlir_expect(c, count <= (uint64_t)(c->end - c->at), "a list is longer than its data");
  mlir_charge(c->file, count);
  op->region_count = count;
  op->regions = TD_NEW(c->file->arena, mlir_region, count);
  int id = IR_SECTION;
  mlir_cursor nested = is_isolated && count ? mlir_cursor_of(c->file, mlir_section(c, &id)) : *c;
  mlir_expect(c, id == IR_SECTION, "a region is in the wrong kind of section");
  for (size_t i = 0; i < count; i++) read_region(f, is_isolated ? &nested : c, is_isolated, &op->regions[i]);
}

static void read_op(frame *f, mlir_cursor *c, mlir_op *op) {
  mlir_file *file = c->file;
  uint64_t name = mlir_varint(c);
  mlir_expect(c, name < file->op_names.count, "there is no such op name");
  op->name = &file->op_names.items[name];
  uint8_t mask = mlir_byte(c);
  mlir_expect(c, !(mask & HAS_SUCCESSORS), "an op jumps to other blocks");
  op->location = mlir_read_attribute(c);
  if (mask & HAS_ATTRIBUTES) op->attributes = mlir_read_attribute(c);
  if (mask & HAS_PROPERTIES) {
    uint64_t index = mlir_varint(c);
    mlir_expect(c, index < file->properties.count, "there are no such properties");
    op->properties = file->properties.items[index];
  }
  op->result_count = mask & HAS_RESULTS ? mlir_count(c) : 0;
  op->results = TD_NEW(file->arena, mlir_value, op->result_count);
  for (size_t i = 0; i < op->result_count; i++) op->results[i].type = mlir_type_at(c, mlir_varint(c));
  op->operand_count = mask & HAS_OPERANDS ? mlir_count(c) : 0;
  op->operands = TD_NEW(file->arena, mlir_value *, op->operand_count);
  for (size_t i = 0; i < op->operand_count; i++) op->operands[i] = read_operand(f, c);
  if (mask & HAS_USE_ORDERS) skip_use_orders(c, op->result_count);
  if (mask & HAS_REGIONS) read_regions(f, c, op);
  for (size_t i = 0; i < op->result_count; i++) define(f, c, &op->results[i]);
}

static void read_arguments(frame *f, mlir_cursor *c) {
  mlir_region *region = f->region;
  region->argument_count = mlir_count(c);
  region->arguments = TD_NEW(c->file->arena, mlir_value, region->argument_count);
  for (size_t i = 0; i < region->argument_count; i++) {
    bool has_location = false;
    region->arguments[i].type = mlir_type_at(c, mlir_flagged(c, &has_location));
    if (has_location) mlir_varint(c);
    define(f, c, &region->arguments[i]);
  }
  if (mlir_byte(c)) skip_use_orders(c, region->argument_count);
}

static void read_block(frame *f, mlir_cursor *c) {
  enum { LEAST_OP_BYTES = 3 };
  bool has_arguments = false;
  uint64_t count = mlir_flagged(c, &has_arguments);
  mlir_expect(c, count <= (uint64_t)(c->end - c->at) / LEAST_OP_BYTES, "a block is longer than its data");
  mlir_charge(c->file, count * LEAST_OP_BYTES);
  if (has_arguments) read_arguments(f, c);
  f->region->op_count = count;
  f->region->ops = TD_NEW(c->file->arena, mlir_op, count);
  for (size_t i = 0; i < count; i++) read_op(f, c, &f->region->ops[i]);
}

const mlir_op *mlir_read_operations(mlir_file *file) {
  mlir_cursor c = mlir_cursor_of(file, file->ir);
  mlir_region *top = TD_NEW(file->arena, mlir_region, 1);
  parser p = {0};
  read_block(&(frame){&p, top}, &c);
  mlir_expect(&c, top->op_count == 1 && c.at == c.end, "the file must hold one module");
  return top->ops;
}
