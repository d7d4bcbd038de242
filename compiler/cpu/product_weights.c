#include "compiler/cpu/product_weights.h"

#include "compiler/cpu/kernel.h"
#include "compiler/cpu/product_plan.h"
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/legalize.h"
#include "compiler/kernel/loops.h"
#include "compiler/kernel/rewriter.h"

// The panels' dimensions are the other parallel loops of B, the panel, the steps, and the column in the panel.
static uint64_t outer_loops(const cpu_product *p) {
  const kir_stage *stage = p->b->stage;
  return p->b->loops & (kir_loops_of_kind(stage, KIR_PARALLEL) | kir_loops_of_kind(stage, KIR_PART)) &
         ~KIR_BIT(p->column_loop);
}

static int64_t count_panels(const cpu_product *p) {
  return kir_ceil_div(p->columns, cpu_panel_width(p));
}

static kir_node *index_in_panels(const cpu_product *p, const kir_rewriter *r, kir_node *panel, kir_node *column) {
  kir_node *index = kir_index(r->to, 0);
  for (size_t i = 0; i < r->from->loop_count; i++) {
    if (outer_loops(p) & KIR_BIT(i)) index = kir_scale_add(index, r->from->loops[i].extent, r->counters[i]);
  }
  index = kir_scale_add(index, count_panels(p), panel);
  for (size_t i = 0; i < p->steps.count; i++)
    index = kir_scale_add(index, r->from->loops[p->steps.loops[i]].extent, r->counters[p->steps.loops[i]]);
  return kir_scale_add(index, cpu_panel_width(p), column);
}

static kir_stage *make_packing(const cpu_product *p, kir_buffer *panels) {
  kir_rewriter r = kir_begin_rewrite(p->b->stage, NULL);
  for (size_t i = 0; i < r.from->loop_count; i++) {
    if (outer_loops(p) & KIR_BIT(i)) r.counters[i] = kir_add_loop(r.to, KIR_PARALLEL, r.from->loops[i].extent);
  }
  kir_node *panel = kir_add_loop(r.to, KIR_PARALLEL, count_panels(p));
  for (size_t i = 0; i < p->steps.count; i++)
    r.counters[p->steps.loops[i]] = kir_add_loop(r.to, KIR_PARALLEL, r.from->loops[p->steps.loops[i]].extent);
  kir_node *column = kir_add_loop(r.to, KIR_PARALLEL, cpu_panel_width(p));
  r.counters[p->column_loop] = kir_scale_add(panel, cpu_panel_width(p), column);
  kir_node *value = kir_translate(&r, p->b);
  value = kir_select(kir_in_range(r.counters[p->column_loop], p->columns), value, kir_like(value, 0));
  kir_add_store(r.to, panels, index_in_panels(p, &r, panel, column), value, NULL);
  kir_finish(r.to);
  return kir_simplify_loops(r.to);
}

// Only the product's own factor changes: its stores may use the same node.
static kir_stage *read_panels(const cpu_product *p, kir_buffer *panels) {
  kir_rewriter r = kir_begin_rewrite(p->b->stage, NULL);
  kir_keep_loops(&r, 0, r.from->loop_count);
  kir_node *column = r.counters[p->column_loop];
  kir_node *index =
      index_in_panels(p, &r, kir_quotient(column, cpu_panel_width(p)), kir_modulus(column, cpu_panel_width(p)));
  const kir_node *term = r.from->accumulators.items[0].term;
  kir_node *factors[] = {kir_translate(&r, p->a), kir_load(panels, p->b->type, index)};
  r.done[term->id] =
      kir_intern(r.to, (kir_node){KIR_APPLY, term->opcode, term->type, term->value, .count = 2, .operands = factors});
  return kir_finish_rewrite(&r);
}

kir_stage *cpu_pack_weights(td_plan_draft *draft, td_step *step, size_t number) {
  kir_stage **stage = &step->kernel.stages.items[number];
  if (!kir_is_matrix_product(*stage)) return NULL;
  const kir_stage *legal = kir_legalize(*stage, draft->target);
  cpu_product p;
  if (!cpu_is_blocked(legal) || !cpu_plan_prepared_product(draft->target, legal, &p)) return NULL;
  double count = kir_trip_count(p.b->stage, outer_loops(&p)) * (double)count_panels(&p) *
                 (double)cpu_panel_step_count(&p) * (double)cpu_panel_width(&p);
  kir_buffer *panels = td_new_buffer(draft, (int64_t)count * (int64_t)td_type_size(p.b->type));
  panels->panel_width = (int)cpu_panel_width(&p);
  *stage = read_panels(&p, panels);
  return make_packing(&p, panels);
}
