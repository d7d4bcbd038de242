#include "compiler/plan/flow.h"

// Buffers are taken as they were before memory assignment. Then each is written once and perhaps updated, but for those
// that several copies write.
typedef struct buffer_notes {
  td_flow_node *source;
  size_t copy_count;
} buffer_notes;

typedef struct tracer {
  td_arena *arena;
  buffer_notes *notes;  // By id.
  size_t node_count;
  td_flow_nodes open;      // The whole plan, and the loops and branches around the present step.
  td_flow_nodes unplaced;  // Merges are first written just outside the scope that they belong to.
  td_map tests;            // The node that chooses a branch, by the branch's label.
} tracer;

static td_flow_node *new_node(tracer *t, td_flow_kind kind) {
  return TD_COPY(t->arena, td_flow_node, (&(td_flow_node){kind, t->node_count++}), 1);
}

static td_flow_node *innermost(const tracer *t) {
  return t->open.items[t->open.count - 1];
}

static td_flow_node *place(tracer *t, td_flow_node *node) {
  td_flow_node *scope = innermost(t);
  TD_PUSH(t->arena, &scope->nodes, node);
  return node;
}

static void place_merges(tracer *t) {
  for (size_t i = 0; i < t->unplaced.count; i++) place(t, t->unplaced.items[i]);
  t->unplaced.count = 0;
}

static void set_source(tracer *t, const kir_buffer *buffer, td_flow_node *node) {
  if (t->notes[buffer->id].source != node) TD_PUSH(t->arena, &node->outputs, (const td_planned_buffer *)buffer);
  t->notes[buffer->id].source = node;
}

// NULL if nothing has written the buffer.
static td_flow_node *find_source(tracer *t, const kir_buffer *buffer) {
  bool is_constant = td_is_constant((const td_planned_buffer *)buffer);
  if (is_constant && !t->notes[buffer->id].source) set_source(t, buffer, place(t, new_node(t, TD_FLOW_CONSTANT)));
  return t->notes[buffer->id].source;
}

static void connect(tracer *t, td_flow_node *from, const kir_buffer *buffer, td_flow_node *to) {
  if (!from) return;
  bool is_carried = to->kind == TD_FLOW_MERGE && to->is_read;
  TD_PUSH(t->arena, &to->inputs, (td_flow_edge){from, (const td_planned_buffer *)buffer, is_carried});
  from->is_read = true;
}

static bool has_input(const td_flow_node *node, const kir_buffer *buffer) {
  for (size_t i = 0; i < node->inputs.count; i++) {
    if (&node->inputs.items[i].buffer->buffer == buffer) return true;
  }
  return false;
}

static td_flow_node *add_step(tracer *t, const td_step *step) {
  td_flow_node *node = new_node(t, TD_FLOW_STEP);
  node->step = step;
  for (size_t i = 0; i < step->operands.count; i++) {
    td_step_operand operand = step->operands.items[i];
    bool is_repeated = (step->kind == TD__STEP__KIND__KERNEL || step->exchange) && has_input(node, operand.buffer);
    if (operand.usage != TD_WRITE && !is_repeated) connect(t, find_source(t, operand.buffer), operand.buffer, node);
  }
  return place(t, node);
}

static void trace_copy(tracer *t, const td_step *step) {
  const kir_buffer *to = step->operands.items[0].buffer, *from = step->operands.items[1].buffer;
  td_flow_node *source = step->is_void ? find_source(t, from) : add_step(t, step);
  if (!step->is_void) TD_PUSH(t->arena, &source->outputs, (const td_planned_buffer *)to);
  buffer_notes *notes = &t->notes[to->id];
  td_flow_node *earlier = notes->source;
  bool ends_fallback = earlier && earlier->step && earlier->step->routine;
  if (notes->copy_count == 1 && !ends_fallback) {
    notes->source = source;
    return;
  }
  if (!earlier || ends_fallback) {
    set_source(t, to, new_node(t, TD_FLOW_MERGE));
    TD_PUSH(t->arena, &t->unplaced, notes->source);
    connect(t, earlier, to, notes->source);
  }
  connect(t, source, to, notes->source);
}

static void trace_work(tracer *t, const td_step *step) {
  td_flow_node *node = add_step(t, step);
  for (size_t i = 0; i < step->operands.count; i++) {
    td_step_operand operand = step->operands.items[i];
    bool is_written = operand.usage == TD_WRITE || operand.usage == TD_UPDATE;
    if (is_written && operand.buffer->bytes) set_source(t, operand.buffer, node);
  }
  for (size_t i = 0; i < step->targets.count; i++)
    *td_map_slot(t->arena, &t->tests, &step->targets.items[i], sizeof step) = node;
}

static void open_scope(tracer *t, const td_step *label) {
  bool is_loop = label->opens->opcode == TD_OP_WHILE;
  td_flow_node *scope = place(t, new_node(t, is_loop ? TD_FLOW_LOOP : TD_FLOW_BRANCH));
  scope->step = label;
  if (!is_loop) {
    td_flow_node *test = td_map_get(&t->tests, &label, sizeof label);
    scope->number = test->number++;
    connect(t, test, NULL, scope);
  }
  TD_PUSH(t->arena, &t->open, scope);
  place_merges(t);
}

static void trace_step(tracer *t, const td_step *step) {
  if (step->opens) {
    open_scope(t, step);
  } else if (step->kind == TD__STEP__KIND__COPY) {
    trace_copy(t, step);
  } else if (step->is_void || step->kind == TD__STEP__KIND__CLOCK || step->kind == TD__STEP__KIND__AWAIT) {
    return;
  } else if (step->kind == TD__STEP__KIND__REPEAT) {
    innermost(t)->repeat = step;
  } else if (step->kind == TD__STEP__KIND__JUMP) {
    t->open.count--;
    place_merges(t);
  } else {
    trace_work(t, step);
  }
}

static void add_parameters(tracer *t, const td_plan_draft *draft, const td_instructions *parameters) {
  for (size_t i = 0, id = 0; i < parameters->count; i++) {
    td_flow_node *node = place(t, new_node(t, TD_FLOW_PARAMETER));
    node->number = i;
    for (size_t end = id + td_shape_leaf_count(parameters->items[i]->shape); id < end; id++)
      set_source(t, &draft->buffers.items[id]->buffer, node);
  }
}

static void add_results(tracer *t, const td_plan_draft *draft, size_t leaf_count) {
  for (size_t i = 0, number = 0; i < leaf_count; i++) {
    const td_planned_buffer *result = draft->buffers.items[draft->parameter_count + i];
    if (!td_shape_is_array(result->shape)) continue;
    td_flow_node *node = place(t, new_node(t, TD_FLOW_RESULT));
    node->number = number++;
    connect(t, find_source(t, &result->buffer), &result->buffer, node);
  }
}

td_flow_nodes td_trace_flow(const td_plan_draft *draft, const td_module *module) {
  tracer t = {draft->arena, TD_NEW(draft->arena, buffer_notes, draft->buffers.count)};
  td_flow_node whole = {0};
  TD_PUSH(t.arena, &t.open, &whole);
  for (size_t i = 0; i < draft->steps.count; i++) {
    const td_step *step = draft->steps.items[i];
    if (step->kind == TD__STEP__KIND__COPY) t.notes[step->operands.items[0].buffer->id].copy_count++;
  }
  add_parameters(&t, draft, &module->entry->parameters);
  for (size_t i = 0; i < draft->steps.count; i++) trace_step(&t, draft->steps.items[i]);
  add_results(&t, draft, td_shape_leaf_count(module->entry->root->shape));
  return whole.nodes;
}
