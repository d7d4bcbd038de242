#include "client/tensorctl/io/drawing.h"

#include <inttypes.h>

#include "client/tensorctl/io/plan.h"
#include "client/tensorctl/io/text.h"
#include "core/base/map.h"

enum { MOST_OPS = 10, MOST_LINE_BYTES = 60, MOST_CURVED_EDGES = 200 };

typedef struct drawing {
  td_arena *arena;
  td_text nodes, edges;  // An edge within a cluster would pull its ends in, so they come last.
  size_t edge_count;
  td_map last_writers;  // For the state of each loop that has been drawn, by its id: the input that carries it.
} drawing;

static const struct {
  const char *kind, *style;
} styles[] = {
    {"parameter", "style=\"filled,rounded\" fillcolor=\"#d9ead3\""},
    {"constant", "style=\"filled,rounded\" fillcolor=\"#eeeeee\""},
    {"result", "style=\"filled,rounded\" fillcolor=\"#fce5cd\""},
    {"kernel", "fillcolor=\"#dbe8f8\""},
    {"routine", "fillcolor=\"#d0e0e3\""},
    {"exchange", "fillcolor=\"#f4cccc\""},
    {"test", "shape=diamond margin=0 fillcolor=\"#fff2cc\""},
    {"merge", "shape=point width=0.12 fillcolor=black"},
    {"loop", "style=\"filled,rounded\" color=\"#8e7cc3\" fillcolor=\"#f6f3fb\""},
    {"branch", "style=\"filled,rounded\" color=\"#bf9000\" fillcolor=\"#fffbef\""},
};

static const char *style_of(const json_t *node) {
  for (size_t i = 0; i < TD_COUNT(styles); i++) {
    if (ctl_node_is(node, styles[i].kind)) return styles[i].style;
  }
  return "fillcolor=white";
}

// Within a quoted label, only these three mean anything to Graphviz.
static void append_escaped(td_arena *arena, td_text *to, const char *text) {
  text = td_plain_text(arena, ctl_abridge(arena, text, MOST_LINE_BYTES));
  for (; *text; text++) {
    if (*text == '"' || *text == '\\') td_text_printf(arena, to, "\\");
    td_text_printf(arena, to, *text == '&' ? "%camp;" : "%c", *text);
  }
}

static void add_line(drawing *d, const char *text) {
  append_escaped(d->arena, &d->nodes, text);
  td_text_printf(d->arena, &d->nodes, "\\l");
}

static void add_label(drawing *d, const json_t *node) {
  td_arena *arena = d->arena;
  td_text_printf(arena, &d->nodes, "label=\"");
  if (json_object_get(node, "step")) td_text_printf(arena, &d->nodes, "%" PRIu64 ": ", ctl_count_at(node, "step"));
  append_escaped(arena, &d->nodes, ctl_node_title(arena, node));
  if (json_object_get(node, "nodes"))
    append_escaped(arena, &d->nodes, td_arena_printf(arena, ": %s", ctl_scope_title(arena, node)));
  td_text_printf(arena, &d->nodes, "\\n");
  const json_t *ops = json_object_get(node, "ops");
  size_t count = json_array_size(ops), shown = count > MOST_OPS ? MOST_OPS - 1 : count;
  for (size_t i = 0; i < shown; i++) add_line(d, ctl_op_title(arena, json_array_get(ops, i)));
  if (shown < count) add_line(d, td_arena_printf(arena, "and %zu more", count - shown));
  const char *place = ctl_node_place(arena, node);
  if (*place) add_line(d, td_arena_printf(arena, "at %s", place));
  td_text_printf(arena, &d->nodes, "\" %s", style_of(node));
}

static void put_below(drawing *d, const json_t *upper, const json_t *lower) {
  td_text_printf(d->arena, &d->edges, "n%" PRIu64 " -> n%" PRIu64 " [style=invis]\n", ctl_count_at(upper, "id"),
                 ctl_count_at(lower, "id"));
}

static void add_edges(drawing *d, const json_t *node, bool is_cluster) {
  uint64_t id = ctl_count_at(node, "id");
  size_t i = 0;
  const json_t *input = NULL;
  json_array_foreach(json_object_get(node, "inputs"), i, input) {
    d->edge_count++;
    uint64_t from = ctl_count_at(input, "id");
    // What goes back to a loop's start is written the other way round, so that the start stays on top.
    bool is_carried = json_is_true(json_object_get(input, "carried"));
    td_text_printf(d->arena, &d->edges, "n%" PRIu64 " -> n%" PRIu64 " [label=\" ", is_carried ? id : from,
                   is_carried ? from : id);
    append_escaped(d->arena, &d->edges, ctl_text_at(input, "shape"));
    td_text_printf(d->arena, &d->edges, "\"%s", is_carried ? " dir=back style=dashed color=\"#8e7cc3\"" : "");
    if (is_cluster) td_text_printf(d->arena, &d->edges, " style=dotted lhead=cluster%" PRIu64, id);
    td_text_printf(d->arena, &d->edges, "]\n");
    const json_t *last_writer = td_map_get(&d->last_writers, &from, sizeof from);
    if (last_writer) put_below(d, last_writer, node);
  }
}

// A branch goes below its test, and what reads a loop's outcome below the loop.
static void arrange_cluster(drawing *d, const json_t *cluster) {
  const json_t *nodes = json_object_get(cluster, "nodes");
  // An edge needs a node to end at, and a cluster with none is not drawn.
  td_text_printf(d->arena, &d->nodes, "n%" PRIu64 " [shape=point style=invis]\n", ctl_count_at(cluster, "id"));
  for (size_t i = 0; i < json_array_size(nodes); i++) {
    const json_t *node = json_array_get(nodes, i), *carrier = json_array_get(json_object_get(node, "inputs"), 1);
    if (ctl_node_is(cluster, "branch")) put_below(d, cluster, node);
    uint64_t id = ctl_count_at(node, "id");
    if (json_is_true(json_object_get(carrier, "carried")))
      *td_map_slot(d->arena, &d->last_writers, &id, sizeof id) = (void *)carrier;
  }
}

static void add_nodes(drawing *d, const json_t *parent) {
  size_t i = 0;
  const json_t *node = NULL;
  json_array_foreach(json_object_get(parent, "nodes"), i, node) {
    uint64_t id = ctl_count_at(node, "id");
    bool is_cluster = json_object_get(node, "nodes");
    td_text_printf(d->arena, &d->nodes, is_cluster ? "subgraph cluster%" PRIu64 " {\ngraph [" : "n%" PRIu64 " [", id);
    add_label(d, node);
    td_text_printf(d->arena, &d->nodes, "]\n");
    add_edges(d, node, is_cluster);
    if (!is_cluster) continue;
    add_nodes(d, node);
    arrange_cluster(d, node);
    td_text_printf(d->arena, &d->nodes, "}\n");
  }
}

td_text ctl_draw_plan(td_arena *arena, const json_t *plan) {
  drawing d = {arena};
  td_text_printf(arena, &d.nodes,
                 "digraph plan {\n"
                 "graph [compound=true newrank=true ranksep=0.25 labeljust=l fontname=Helvetica fontsize=12]\n"
                 "node [shape=box style=filled height=0.3 fontname=Helvetica fontsize=11]\n"
                 "edge [color=\"#666666\" arrowsize=0.7 fontname=Helvetica fontsize=9]\n");
  add_nodes(&d, plan);
  // For a training step, dot's best effort takes a minute where this takes seconds.
  if (d.edge_count > MOST_CURVED_EDGES) td_text_printf(arena, &d.nodes, "graph [nslimit=1 mclimit=0.2 splines=line]\n");
  td_text_printf(arena, &d.nodes, "%s}\n", d.edges.count ? d.edges.items : "");
  return d.nodes;
}
