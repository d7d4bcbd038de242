#include "compiler/rewrite/rewrite.h"

#include "core/base/limits.h"
#include "core/verify/verify.h"

// Rules that look through an operand could otherwise recurse along a whole chain.
enum { MAX_RULE_DEPTH = 6 };

static void walk(td_rewrite *pass, td_computation *computation) {
  td_arena *arena = computation->module->arena;
  td_rewriter r = {.pass = pass, .arena = arena, .computation = computation};
  td_instructions old = computation->instructions, *rebuilt = &computation->instructions;
  *rebuilt = (td_instructions){.items = TD_NEW(arena, hlo_value, old.count), .capacity = old.count};
  // Behind the walk, the old list holds each instruction's replacement.
  for (size_t i = 0; i < old.count; i++) {
    td_instruction *instruction = old.items[i];
    for (size_t k = 0; k < instruction->operand_count; k++) {
      instruction->operands[k] = old.items[instruction->operands[k]->id];
    }
    r.origin = instruction;
    hlo_value replacement = instruction->opcode == TD_OP_PARAMETER ? NULL : pass->rule(&r, instruction);
    if (replacement) {
      old.items[i] = replacement;
    } else {
      TD_PUSH(arena, rebuilt, instruction);
    }
  }
  computation->root = old.items[computation->root->id];
  for (size_t i = 0; i < rebuilt->count; i++) rebuilt->items[i]->id = i;
}

td_status td_rewrite_computation(td_rewrite *pass, td_computation *computation) {
  if (setjmp(pass->escape)) return pass->failure;
  walk(pass, computation);
  return NULL;
}

td_status td_rewrite_module(td_module *module, td_rule rule, void *context) {
  td_rewrite pass = {.rule = rule, .context = context};
  for (size_t id = 0, count = module->computations.count; id < count; id++) {
    TD_TRY(td_rewrite_computation(&pass, module->computations.items[id]));
  }
  td_module_sort(module);
  return NULL;
}

void td_rewrite_fail(td_rewriter *r, td_status status) {
  const td_instruction *origin = r->origin;
  status = td_status_prefix(status, "%s%s%s", td_op_of(origin->opcode)->name, origin->name ? " %" : "",
                            origin->name ? origin->name : "");
  r->pass->failure = td_status_at(status, origin);
  longjmp(r->pass->escape, 1);
}

td_rewriter td_rewrite_callee(const td_rewriter *r, const char *name) {
  td_rewriter callee = *r;
  callee.computation = td_computation_new(r->computation->module, name);
  return callee;
}

static hlo_value add(td_rewriter *r, td_instruction *prototype) {
  hlo_value replacement = NULL;
  if (r->depth < MAX_RULE_DEPTH && prototype->opcode != TD_OP_PARAMETER) {
    r->depth++;
    replacement = r->pass->rule(r, prototype);
    r->depth--;
  }
  return replacement ? replacement : td_computation_append(r->computation, prototype);
}

hlo_value td_emit(td_rewriter *r, td_instruction prototype) {
  static const td_attributes none;
  if (!prototype.attributes) prototype.attributes = &none;
  prototype.file = r->origin->file;
  prototype.line = r->origin->line;
  prototype.column = r->origin->column;
  const td_shape *shape = NULL;
  td_status status = td_infer_shape(r->arena, &prototype, &shape);
  if (td_status_code(status) == TD_INVALID_ARGUMENT) {
    td_status fault = td_error(TD_INTERNAL, "rewritten to an invalid %s: %s", td_op_of(prototype.opcode)->name,
                               td_status_message(status));
    td_status_free(status);
    status = fault;
  }
  if (status) td_rewrite_fail(r, status);
  prototype.shape = shape;
  return add(r, &prototype);
}

hlo_value td_emit_copy(td_rewriter *r, const td_instruction *model, hlo_value *operands) {
  td_instruction copy = *model;
  copy.operands = operands;
  return add(r, &copy);
}

hlo_value td_emit_among(td_rewriter *r, const td_instruction *model, const hlo_value *copies) {
  hlo_value *operands = TD_NEW(r->arena, hlo_value, model->operand_count);
  for (size_t k = 0; k < model->operand_count; k++) operands[k] = copies[model->operands[k]->id];
  return td_emit_copy(r, model, operands);
}

static size_t size_of(const td_computation *computation) {
  size_t size = computation->instructions.count;
  for (size_t i = 0; i < computation->instructions.count; i++)
    size += computation->instructions.items[i]->operand_count;
  return size;
}

bool td_rewrite_can_copy(const td_rewriter *r, const td_computation *callee) {
  size_t room = TD_MAX_INLINED_SIZE - r->pass->copied;
  return callee->instructions.count <= room && size_of(callee) <= room;
}

void td_rewrite_charge(td_rewriter *r, const td_computation *callee) {
  r->pass->copied += size_of(callee);
  if (r->pass->copied <= TD_MAX_INLINED_SIZE) return;
  td_rewrite_fail(r, td_error(TD_RESOURCE_EXHAUSTED, "inlining passes the limit of %d instructions and operands",
                              TD_MAX_INLINED_SIZE));
}

hlo_value td_emit_body(td_rewriter *r, const td_computation *callee, const hlo_value *arguments) {
  td_rewrite_charge(r, callee);
  hlo_value *copies = TD_NEW(r->arena, hlo_value, callee->instructions.count);
  td_instructions operands = {0};
  for (size_t i = 0; i < callee->instructions.count; i++) {
    const td_instruction *x = callee->instructions.items[i];
    operands.count = 0;
    for (size_t k = 0; k < x->operand_count; k++) TD_PUSH(r->arena, &operands, copies[x->operands[k]->id]);
    if (x->opcode == TD_OP_PARAMETER) {
      copies[i] = arguments[x->attributes->index];
    } else if ((x->opcode == TD_OP_CALL && !x->attributes->routine) || x->opcode == TD_OP_FUSION) {
      copies[i] = td_emit_body(r, x->called[0], operands.items);
    } else {
      copies[i] = td_emit_copy(r, x, operands.items);
    }
  }
  return copies[callee->root->id];
}
