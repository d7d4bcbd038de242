// The explain command.
#include <inttypes.h>
#include <string.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/drawing.h"
#include "client/tensorctl/io/graphviz.h"
#include "client/tensorctl/io/plan.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/table.h"
#include "client/tensorctl/io/text.h"
#include "client/tensorctl/job/program.h"
#include "core/base/nibbles.h"

enum { MOST_OPS = 6, MOST_SHAPE_BYTES = 36, MOST_NAME_BYTES = 80 };

static const char *target_name(ctl_job *job) {
  uint32_t capability = job->options->compute_capability;
  return capability ? td_arena_printf(&job->arena, "sm_%" PRIu32, capability) : ctl_device_name(job, job->device);
}

// ---- The summary ----

// A row for each array, in the order in which `run` takes and writes their files.
static void add_arrays(td_arena *arena, ctl_table *table, const char *role, const char *name, const td_shape *shape) {
  for (size_t i = 0; i < shape->tuple_size; i++) add_arrays(arena, table, role, name, &shape->elements[i]);
  if (td_shape_is_array(shape))
    CTL_ROW(arena, table, role, name, ctl_shape_text(arena, shape), td_size(td_shape_device_bytes(shape)).text);
}

static void print_signature(td_arena *arena, const td_program_info *info, const json_t *plan) {
  ctl_table table = {0};
  CTL_ROW(arena, &table, "ARRAY", "NAME", "SHAPE", ">SIZE");
  for (size_t i = 0; i < info->parameter_count; i++) {
    const char *name = ctl_text_at(json_array_get(json_object_get(plan, "parameters"), i), "name");
    add_arrays(arena, &table, td_arena_printf(arena, "parameter %zu", i), ctl_abridge(arena, name, MOST_NAME_BYTES),
               &info->parameters[i]);
  }
  for (const td_program_feed *feed = info->feeds; feed < info->feeds + info->feed_count; feed++) {
    const char *role = feed->channel ? (feed->to_device ? "recv" : "send") : feed->to_device ? "infeed" : "outfeed";
    const char *name = feed->channel ? td_arena_printf(arena, "channel %" PRId64, feed->channel) : "";
    add_arrays(arena, &table, role, name, &feed->shape);
  }
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(arena, &info->result, &count);
  for (size_t i = 0, number = 0; i < count; i++) {
    if (td_shape_is_array(leaves[i]))
      add_arrays(arena, &table, td_arena_printf(arena, "result %zu", number++), "", leaves[i]);
  }
  ctl_print_table(arena, &table);
}

static const char *list_outputs(td_arena *arena, const json_t *node) {
  td_text text = {TD_NEW(arena, char, 1)};
  size_t i = 0;
  const json_t *output = NULL;
  json_array_foreach(json_object_get(node, "outputs"), i, output) {
    td_text_printf(arena, &text, "%s%s", i ? " " : "", json_is_string(output) ? json_string_value(output) : "?");
  }
  return ctl_abridge(arena, text.items, MOST_SHAPE_BYTES);
}

static const char *list_ops(td_arena *arena, const json_t *node) {
  const json_t *ops = json_object_get(node, "ops");
  size_t count = json_array_size(ops), shown = TD_MIN(count, MOST_OPS);
  td_text text = {TD_NEW(arena, char, 1)};
  for (size_t i = 0; i < shown; i++) td_text_printf(arena, &text, "%s ", ctl_op_title(arena, json_array_get(ops, i)));
  if (shown < count) td_text_printf(arena, &text, "and %zu more ", count - shown);
  const char *place = ctl_node_place(arena, node);
  if (*place) td_text_printf(arena, &text, "(%s)", place);
  return text.items;
}

// Empty if the node lacks it.
static const char *count_or_nothing(td_arena *arena, const json_t *node, const char *key) {
  return json_object_get(node, key) ? ctl_number(arena, ctl_count_at(node, key)) : "";
}

static void add_step(td_arena *arena, ctl_table *table, const json_t *node, const char *title, bool is_for_gpu) {
  bool is_scope = json_object_get(node, "nodes");
  const char *number = count_or_nothing(arena, node, "step"), *outputs = is_scope ? "" : list_outputs(arena, node);
  const char *ops = is_scope ? ctl_scope_title(arena, node) : list_ops(arena, node);
  if (!is_for_gpu) {
    CTL_ROW(arena, table, number, title, outputs, ops);
    return;
  }
  uint64_t bytes = ctl_count_at(node, "moved_bytes");
  const json_t *each = json_object_get(node, "instructions_per_element");
  CTL_ROW(arena, table, number, title, outputs, bytes ? td_size(bytes).text : "",
          count_or_nothing(arena, node, "instructions"),
          each ? td_arena_printf(arena, "%.1f", json_number_value(each)) : "",
          count_or_nothing(arena, node, "registers"), count_or_nothing(arena, node, "spilled_bytes"), ops);
}

static void add_steps(td_arena *arena, ctl_table *table, const json_t *parent, int indent, bool is_for_gpu) {
  size_t i = 0;
  const json_t *node = NULL;
  json_array_foreach(json_object_get(parent, "nodes"), i, node) {
    if (!json_object_get(node, "nodes") && !json_object_get(node, "step")) continue;
    add_step(arena, table, node, td_arena_printf(arena, "%*s%s", indent, "", ctl_node_title(arena, node)), is_for_gpu);
    add_steps(arena, table, node, indent + 2, is_for_gpu);
  }
}

static void print_steps(td_arena *arena, const json_t *plan) {
  bool is_for_gpu = json_object_get(plan, "gpu");
  ctl_table steps = {0};
  if (is_for_gpu) {
    CTL_ROW(arena, &steps, ">STEP", "DOES", "WRITES", ">MOVES", ">CODE", ">EACH", ">REGS", ">SPILLS", "OPS");
  } else {
    CTL_ROW(arena, &steps, ">STEP", "DOES", "WRITES", "OPS");
  }
  add_steps(arena, &steps, plan, 0, is_for_gpu);
  if (steps.cells.count == steps.columns) return;
  putchar('\n');
  ctl_print_table(arena, &steps);
}

static const char *list_groups(td_arena *arena, const json_t *groups) {
  td_text text = {TD_NEW(arena, char, 1)};
  for (size_t g = 0; g < json_array_size(groups); g++) {
    const json_t *ranks = json_array_get(groups, g);
    for (size_t i = 0; i < json_array_size(ranks); i++)
      td_text_printf(arena, &text, "%s%lld", i ? "," : g ? " {" : "{", json_integer_value(json_array_get(ranks, i)));
    td_text_printf(arena, &text, "}");
  }
  return ctl_abridge(arena, text.items, MOST_NAME_BYTES);
}

typedef struct exchange_list {
  ctl_table table;
  size_t count;
  uint64_t given, taken;
} exchange_list;

static void add_exchanges(td_arena *arena, exchange_list *list, const json_t *parent) {
  size_t i = 0;
  const json_t *node = NULL;
  json_array_foreach(json_object_get(parent, "nodes"), i, node) {
    add_exchanges(arena, list, node);
    if (!ctl_node_is(node, "exchange")) continue;
    uint64_t given = ctl_count_at(node, "operand_bytes"), taken = ctl_count_at(node, "result_bytes");
    CTL_ROW(arena, &list->table, count_or_nothing(arena, node, "step"), ctl_text_at(node, "name"), td_size(given).text,
            td_size(taken).text, list_groups(arena, json_object_get(node, "groups")));
    list->count++;
    list->given += given;
    list->taken += taken;
  }
}

static void print_exchanges(td_arena *arena, const json_t *plan) {
  exchange_list list = {0};
  CTL_ROW(arena, &list.table, ">STEP", "COLLECTIVE", ">GIVES", ">GETS", "GROUPS");
  add_exchanges(arena, &list, plan);
  if (!list.count) return;
  if (list.count > 1) CTL_ROW(arena, &list.table, "", "in all", td_size(list.given).text, td_size(list.taken).text, "");
  putchar('\n');
  ctl_print_table(arena, &list.table);
}

static void print_gpu_run(td_arena *arena, const json_t *run) {
  static const char *const counts[][2] = {{"launches", "launches"},
                                          {"graphs", "graphs"},
                                          {"launches outside graphs", "launches_outside_graphs"},
                                          {"waits for the host", "host_waits"}};
  double all = json_number_value(json_object_get(run, "multiplications"));
  double slow = json_number_value(json_object_get(run, "multiplications_off_tensor_cores"));
  double by_vectors = json_number_value(json_object_get(run, "multiplications_by_vectors"));
  ctl_table table = {0};
  CTL_ROW(arena, &table, "A RUN", ">HAS");
  CTL_ROW(arena, &table, "bytes moved", td_size(ctl_count_at(run, "moved_bytes")).text);
  CTL_ROW(arena, &table, "multiplications in products", td_arena_printf(arena, "%.3g", all));
  if (all > 0) CTL_ROW(arena, &table, "  off the tensor cores", td_arena_printf(arena, "%.2f%%", 100 * slow / all));
  if (by_vectors > 0)
    CTL_ROW(arena, &table, "    as a factor is a vector", td_arena_printf(arena, "%.2f%%", 100 * by_vectors / all));
  for (size_t i = 0; i < TD_COUNT(counts); i++)
    CTL_ROW(arena, &table, counts[i][0], ctl_number(arena, ctl_count_at(run, counts[i][1])));
  putchar('\n');
  ctl_print_table(arena, &table);
  const char *error = ctl_text_at(run, "assembler_error");
  if (*error) printf("\nThere is no machine code to show: %s\n", td_plain_text(arena, error));
}

static void print_memory(td_arena *arena, const json_t *plan) {
  static const char *const parts[][2] = {{"arguments", "argument_bytes"},
                                         {"results", "result_bytes"},
                                         {"working", "temp_bytes"},
                                         {"constants", "constant_bytes"}};
  ctl_table table = {0};
  CTL_ROW(arena, &table, "MEMORY", ">SIZE");
  uint64_t total = 0;
  for (size_t i = 0; i < TD_COUNT(parts); i++) {
    uint64_t bytes = ctl_count_at(plan, parts[i][1]);
    CTL_ROW(arena, &table, parts[i][0], td_size(bytes).text);
    if (__builtin_add_overflow(total, bytes, &total)) total = UINT64_MAX;
  }
  CTL_ROW(arena, &table, "in all", td_size(total).text);
  ctl_print_table(arena, &table);
}

static void print_summary(ctl_job *job) {
  td_arena *arena = &job->arena;
  print_signature(arena, job->info, job->json);
  print_steps(arena, job->json);
  print_exchanges(arena, job->json);
  putchar('\n');
  print_memory(arena, job->json);
  if (json_object_get(job->json, "gpu")) print_gpu_run(arena, json_object_get(job->json, "gpu"));
  printf("\nOn %s: ", td_plain_text(arena, target_name(job)));
  uint64_t kernels = ctl_count_at(job->json, "kernel_count");
  if (kernels) printf("%" PRIu64 " %s, and ", kernels, kernels == 1 ? "kernel" : "distinct kernels");
  printf("%.3g floating-point operations if each loop turns once.\n",
         json_number_value(json_object_get(job->json, "flops")));
  uint64_t devices = ctl_count_at(job->json, "replica_count") * ctl_count_at(job->json, "partition_count");
  if (devices > 1) printf("It runs on %" PRIu64 " devices. These figures are for each.\n", devices);
  if (ctl_count_at(job->json, "reused_bytes"))
    printf("Donated arguments can hold %s of the results.\n", td_size(ctl_count_at(job->json, "reused_bytes")).text);
}

// ---- The other views ----

static void print_passes(ctl_job *job) {
  ctl_table table = {0};
  CTL_ROW(&job->arena, &table, "PASS", "GIVES", "OPTIONAL");
  size_t i = 0;
  const json_t *pass = NULL;
  json_array_foreach(json_object_get(job->json, "passes"), i, pass) {
    CTL_ROW(&job->arena, &table, ctl_text_at(pass, "name"), ctl_text_at(pass, "gives"),
            json_is_true(json_object_get(pass, "optional")) ? "yes" : "no");
  }
  ctl_print_table(&job->arena, &table);
}

// One alone has no heading, so that other tools can read it.
static td_status print_dumps(ctl_job *job) {
  for (const char **pass = job->options->shown_passes.items; *pass; pass++) {
    if (strcmp(*pass, "all") == 0 || ctl_find_dump(job, *pass)) continue;
    return td_error(TD_NOT_FOUND,
                    "the pass %s did not run: it is not for %s, is disabled, or had no kernel to compile\n`tensorctl "
                    "explain PROGRAM --passes` lists the passes.",
                    *pass, target_name(job));
  }
  for (const td_pass_dump *dump = job->info->dumps; dump < job->info->dumps + job->info->dump_count; dump++) {
    if (job->info->dump_count > 1) printf("// ---- after %s ----\n", td_plain_text(&job->arena, dump->pass));
    td_write_escaped(stdout, dump->text, dump->text_bytes);
  }
  return NULL;
}

static td_status draw(ctl_job *job, const char *path) {
  if (!json_object_get(job->json, "nodes"))
    return td_invalid("the interpreter has no kernels to draw: give --device cpu, or --gpu");
  td_text dot = ctl_draw_plan(&job->arena, job->json);
  if (strcmp(path, "-") == 0) return ctl_write_picture(&job->arena, dot, ctl_picture_format(path), stdout);
  TD_TRY(ctl_draft_open(&job->arena, path, &job->output));
  ctl_show_wait("drawing");
  TD_TRY(ctl_write_picture(&job->arena, dot, ctl_picture_format(path), job->output.file));
  return ctl_draft_finish(&job->output);
}

static td_status read_plan(ctl_job *job) {
  const td_pass_dump *dump = ctl_find_dump(job, "plan");
  if (!dump) return td_error(TD_INTERNAL, "the server sent no plan");
  json_error_t error;
  job->json = json_loadb(dump->text, dump->text_bytes, 0, &error);
  return job->json ? NULL : td_error(TD_INTERNAL, "cannot read the server's plan: %s", error.text);
}

td_status ctl_explain(ctl_job *job) {
  const ctl_options *options = job->options;
  td_bytes code;
  TD_TRY(ctl_prepare_program(job, &code));
  // The server makes an executable all the same, and that for the interpreter costs least.
  if (options->compute_capability) TD_TRY(td_find_device(job->session, "interpreter", &job->device));
  const char *const only_plan[] = {"plan", NULL};
  td_program_options how = {.dumped_passes = options->shown_passes.count ? options->shown_passes.items : only_plan,
                            .dumped_capability = options->compute_capability};
  TD_TRY(ctl_compile(job, code, how));
  if (options->shown_passes.count) return print_dumps(job);
  TD_TRY(read_plan(job));
  if (options->json) return ctl_print_json(json_incref(job->json));
  if (options->graph) return draw(job, options->graph);
  (options->lists_passes ? print_passes : print_summary)(job);
  return NULL;
}
