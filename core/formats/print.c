// Printing HLO text.
#include <inttypes.h>
#include <string.h>

#include "core/base/map.h"
#include "core/formats/groups.h"
#include "core/formats/literal_text.h"
#include "core/formats/sharding_text.h"
#include "core/formats/text.h"
#include "core/hlo/alias.h"
#include "core/hlo/attribute_table.h"
#include "core/hlo/names.h"

typedef struct printer {
  td_arena *arena;
  td_text *text;
  const char **computation_names, **instruction_names;  // By id.
} printer;

#define PUT(p, ...) td_text_printf((p)->arena, (p)->text, __VA_ARGS__)

// Passes copy names and leave them out, but in text each must be there once.
static const char *unique_name(td_arena *arena, td_map *taken, const char *given, const char *fallback, size_t id) {
  const char *name = td_plain_name(arena, given);
  if (!name) name = td_arena_printf(arena, "%s.%zu", fallback, id);
  void **slot = NULL;
  while (*(slot = td_map_slot(arena, taken, name, strlen(name)))) name = td_arena_printf(arena, "%s.%zu", name, id);
  *slot = taken;
  return name;
}

static void print_number(printer *p, const td_attribute *row, int64_t value) {
  const char *word = row && row->words ? td_attribute_word(row, value) : NULL;
  if (word) {
    PUT(p, "%s", word);
  } else {
    PUT(p, "%" PRId64, value);
  }
}

static void print_list(printer *p, const td_attribute *row, td_ints list) {
  bool has_braces = !row || row->kind != TD_ATTRIBUTE_SINGLE;
  if (has_braces) PUT(p, "{");
  for (size_t i = 0; i < list.count; i++) {
    if (i) PUT(p, ",");
    print_number(p, row, list.items[i]);
  }
  if (has_braces) PUT(p, "}");
}

static void print_slice(printer *p, const td_attributes *attributes) {
  PUT(p, "{");
  for (size_t i = 0; i < attributes->slice_starts.count; i++) {
    PUT(p, "%s[%" PRId64 ":%" PRId64, i ? ", " : "", attributes->slice_starts.items[i],
        attributes->slice_limits.items[i]);
    if (attributes->slice_strides.items[i] != 1) PUT(p, ":%" PRId64, attributes->slice_strides.items[i]);
    PUT(p, "]");
  }
  PUT(p, "}");
}

// 1_2x3_4
static void print_by_dimension(printer *p, const td_ints *lists, size_t count) {
  for (size_t dimension = 0; dimension < lists[0].count; dimension++) {
    for (size_t i = 0; i < count; i++) PUT(p, "%s%" PRId64, i ? "_" : dimension ? "x" : "", lists[i].items[dimension]);
  }
}

static bool is_all(td_ints list, int64_t value) {
  for (size_t i = 0; i < list.count; i++) {
    if (list.items[i] != value) return false;
  }
  return true;
}

static void print_window(printer *p, const td_window *window) {
  PUT(p, "{");
  for (size_t i = 0; i < TD_COUNT(td_window_parts); i++) {
    const td_window_part *part = &td_window_parts[i];
    td_ints lists[2] = {*(const td_ints *)((const char *)window + part->offset)};
    if (part->second_offset) lists[1] = *(const td_ints *)((const char *)window + part->second_offset);
    if (is_all(lists[0], part->initial) && is_all(lists[1], part->initial)) continue;
    PUT(p, "%s%s=", i ? " " : "", part->name);
    print_by_dimension(p, lists, part->second_offset ? 2 : 1);
  }
  PUT(p, "}");
}

static void print_labels(printer *p, const char *letters, int64_t first, td_ints spatial, const char *after) {
  for (int64_t dimension = 0; dimension < (int64_t)spatial.count + 2; dimension++) {
    int64_t number = td_ints_find(spatial, dimension);
    PUT(p, "%c", number >= 0 ? '0' + (int)number : letters[dimension != first]);
  }
  PUT(p, "%s", after);
}

static void print_callees(printer *p, const td_instruction *instruction, size_t first, size_t end) {
  for (size_t i = first; i < end; i++)
    PUT(p, "%s%%%s", i > first ? ", " : "", p->computation_names[instruction->called[i]->id]);
}

static void print_string(printer *p, const char *text) {
  PUT(p, "\"");
  for (; text && *text; text++) PUT(p, "%c", td_is_name_character(*text) || *text == ',' ? *text : '_');
  PUT(p, "\"");
}

static void print_value(printer *p, const td_attribute *row, const td_instruction *instruction) {
  const td_attributes *attributes = instruction->attributes;
  const td_conv_dims *conv = &attributes->conv;
  switch (row->kind) {
  case TD_ATTRIBUTE_INT:
  case TD_ATTRIBUTE_BOOL:
  case TD_ATTRIBUTE_ENUM: print_number(p, row, td_attribute_number(row, attributes)); break;
  case TD_ATTRIBUTE_FLOAT:
    td_print_float(p->arena, p->text, TD_F32,
                   td_float_encode(TD_F32, TD_ATTRIBUTE_FIELD(const double, row, attributes)));
    break;
  case TD_ATTRIBUTE_STRING: print_string(p, TD_ATTRIBUTE_FIELD(const char *, row, attributes)); break;
  case TD_ATTRIBUTE_GROUPS: td_print_groups(p->arena, p->text, attributes); break;
  case TD_ATTRIBUTE_PAIRS: td_print_pairs(p->arena, p->text, attributes); break;
  case TD_ATTRIBUTE_SLICE: print_slice(p, attributes); break;
  case TD_ATTRIBUTE_PADDING:
    print_by_dimension(p, (td_ints[]){attributes->pad_low, attributes->pad_high, attributes->pad_interior},
                       is_all(attributes->pad_interior, 0) ? 2 : 3);
    break;
  case TD_ATTRIBUTE_WINDOW: print_window(p, &attributes->window); break;
  case TD_ATTRIBUTE_LABELS:
    print_labels(p, "bf", conv->input_batch, conv->input_spatial, "_");
    print_labels(p, "io", conv->kernel_input_feature, conv->kernel_spatial, "->");
    print_labels(p, "bf", conv->output_batch, conv->output_spatial, "");
    break;
  case TD_ATTRIBUTE_CALLEE: print_callees(p, instruction, row->offset, row->offset + 1); break;
  case TD_ATTRIBUTE_CALLEES:
    PUT(p, "{");
    print_callees(p, instruction, 0, instruction->called_count);
    PUT(p, "}");
    break;
  default: print_list(p, row, TD_ATTRIBUTE_FIELD(const td_ints, row, attributes));
  }
}

static bool is_printed(const td_attribute *row, const td_attributes *attributes) {
  if (!row->name || row->use != TD_ATTRIBUTE_OPTIONAL) return row->name && row->use == TD_ATTRIBUTE_REQUIRED;
  if (td_attribute_is_number(row)) return td_attribute_number(row, attributes) != row->initial;
  if (row->kind == TD_ATTRIBUTE_STRING) return TD_ATTRIBUTE_FIELD(const char *, row, attributes);
  return !td_attribute_is_list(row) || TD_ATTRIBUTE_FIELD(const td_ints, row, attributes).count;
}

static void print_instruction(printer *p, const td_instruction *instruction, bool is_root) {
  const td_attributes *attributes = instruction->attributes;
  PUT(p, "  %s%%%s = ", is_root ? "ROOT " : "", p->instruction_names[instruction->id]);
  td_shape_print(p->arena, p->text, instruction->shape, true);
  PUT(p, " %s(", td_op_of(instruction->opcode)->name);
  if (instruction->opcode == TD_OP_PARAMETER) PUT(p, "%" PRId64, attributes->index);
  if (instruction->opcode == TD_OP_CONSTANT)
    td_print_array(p->arena, p->text, instruction->shape, attributes->literal.data);
  for (size_t i = 0; i < instruction->operand_count; i++) {
    PUT(p, "%s%%%s", i ? ", " : "", p->instruction_names[instruction->operands[i]->id]);
  }
  PUT(p, ")");
  TD_EACH_ATTRIBUTE(row, instruction->opcode) {
    if (!is_printed(row, attributes)) continue;
    PUT(p, ", %s=", row->name);
    print_value(p, row, instruction);
  }
  if (instruction->shardings) {
    PUT(p, ", sharding=");
    td_print_shardings(p->arena, p->text, instruction->shardings, td_sharded_shape(instruction));
  }
  PUT(p, "\n");
}

static void print_computation(printer *p, const td_computation *computation) {
  PUT(p, "\n%s%%%s {\n", computation == computation->module->entry ? "ENTRY " : "",
      p->computation_names[computation->id]);
  p->instruction_names = TD_NEW(p->arena, const char *, computation->instructions.count);
  td_map taken = {0};
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *instruction = computation->instructions.items[i];
    p->instruction_names[i] = unique_name(p->arena, &taken, instruction->name, td_op_of(instruction->opcode)->name, i);
    print_instruction(p, instruction, instruction == computation->root);
  }
  PUT(p, "}\n");
}

static void print_aliases(printer *p, const td_module *module) {
  const td_alias_path *paths = td_module_alias_paths(p->arena, module);
  for (size_t i = 0; i < module->aliases.count; i++) {
    PUT(p, i ? ", " : ", input_output_alias={ ");
    print_list(p, NULL, paths[i].output_index);
    PUT(p, ": (%" PRId64 ", ", paths[i].parameter_number);
    print_list(p, NULL, paths[i].parameter_index);
    PUT(p, ", may-alias)%s", i + 1 == module->aliases.count ? " }" : "");
  }
}

void td_print_module(td_arena *arena, td_text *text, const td_module *module) {
  printer p = {arena, text, TD_NEW(arena, const char *, module->computations.count)};
  const char *name = td_plain_name(arena, module->name);
  PUT(&p, "HloModule %s", name ? name : "unnamed");
  print_aliases(&p, module);
  if (module->counts.replicas != 1) PUT(&p, ", replica_count=%zu", module->counts.replicas);
  if (module->counts.partitions != 1) PUT(&p, ", num_partitions=%zu", module->counts.partitions);
  PUT(&p, "\n");
  td_map taken = {0};
  for (size_t i = 0; i < module->computations.count; i++) {
    p.computation_names[i] = unique_name(arena, &taken, module->computations.items[i]->name, "computation", i);
    print_computation(&p, module->computations.items[i]);
  }
}
