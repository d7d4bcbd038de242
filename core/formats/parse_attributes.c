// The attributes that follow an instruction's operands.
#include <string.h>

#include "core/base/limits.h"
#include "core/formats/groups.h"
#include "core/formats/literal_text.h"
#include "core/formats/parse.h"
#include "core/formats/sharding_text.h"

static int64_t parse_number(td_scanner *s, const td_attribute *row) {
  if (!row->words) return td_scan_int(s);
  td_word word = td_scan_name(s, "a value");
  int64_t value = td_attribute_value(row, word.start, word.length);
  if (value < 0) td_scan_fail(s, word.start, td_invalid("%s cannot be %.*s", row->name, TD_SHOW(word)));
  return value;
}

static td_ints parse_list(td_scanner *s, const td_attribute *row) {
  td_int_vector list = {0};
  if (row->kind == TD_ATTRIBUTE_SINGLE) {
    TD_PUSH(s->arena, &list, parse_number(s, row));
  } else {
    TD_SCAN_LIST(s, "{", "}") TD_PUSH(s->arena, &list, parse_number(s, row));
  }
  return td_ints_of(list);
}

// {[0:4], [1:9:2]}
static void parse_slice(td_scanner *s, td_attributes *attributes) {
  td_int_vector starts = {0}, limits = {0}, strides = {0};
  TD_SCAN_LIST(s, "{", "}") {
    td_scan_expect(s, "[");
    TD_PUSH(s->arena, &starts, td_scan_int(s));
    td_scan_expect(s, ":");
    TD_PUSH(s->arena, &limits, td_scan_int(s));
    TD_PUSH(s->arena, &strides, td_scan_accept(s, ":") ? td_scan_int(s) : 1);
    td_scan_expect(s, "]");
  }
  attributes->slice_starts = td_ints_of(starts);
  attributes->slice_limits = td_ints_of(limits);
  attributes->slice_strides = td_ints_of(strides);
}

static bool accept_adjacent(td_scanner *s, char c) {
  bool found = s->at < s->end && *s->at == c;
  s->at += found;
  return found;
}

// 1_2x3_4: an x between dimensions, and a number for each of the lists that are not NULL. The third defaults to 0.
static void parse_by_dimension(td_scanner *s, td_ints *first, td_ints *second, td_ints *third) {
  td_int_vector lists[3] = {0};
  do {
    TD_PUSH(s->arena, &lists[0], td_scan_int(s));
    if (!second) continue;
    td_scan_expect(s, "_");
    TD_PUSH(s->arena, &lists[1], td_scan_int(s));
    if (third) TD_PUSH(s->arena, &lists[2], accept_adjacent(s, '_') ? td_scan_int(s) : 0);
  } while (accept_adjacent(s, 'x'));
  *first = td_ints_of(lists[0]);
  if (second) *second = td_ints_of(lists[1]);
  if (third) *third = td_ints_of(lists[2]);
}

static void parse_padding(td_scanner *s, const td_shape *shape, td_attributes *attributes) {
  if (shape->rank) parse_by_dimension(s, &attributes->pad_low, &attributes->pad_high, &attributes->pad_interior);
}

static td_ints *window_list(td_window *window, size_t offset) {
  return (td_ints *)((char *)window + offset);
}

static void parse_window(td_scanner *s, td_window *window) {
  const td_window_part *end = td_window_parts + TD_COUNT(td_window_parts);
  td_scan_expect(s, "{");
  while (!td_scan_accept(s, "}") && !s->error) {
    td_word name = td_scan_name(s, "a part of a window, or '}'");
    const td_window_part *part = td_window_parts;
    while (part < end && !td_word_is(name, part->name)) part++;
    if (part == end || window_list(window, part->offset)->count) {
      td_scan_fail(s, name.start, td_invalid("a window has no %s%.*s", part == end ? "" : "second ", TD_SHOW(name)));
      return;
    }
    td_scan_expect(s, "=");
    parse_by_dimension(s, window_list(window, part->offset),
                       part->second_offset ? window_list(window, part->second_offset) : NULL, NULL);
  }
  for (const td_window_part *part = td_window_parts; part < end; part++) {
    if (window_list(window, part->offset)->count) continue;
    int64_t *items = TD_NEW(s->arena, int64_t, window->size.count);
    for (size_t i = 0; i < window->size.count; i++) items[i] = part->initial;
    *window_list(window, part->offset) = (td_ints){window->size.count, items};
    if (part->second_offset) *window_list(window, part->second_offset) = *window_list(window, part->offset);
  }
}

// One of the three parts of b01f_01io->b01f. `letters` are the labels of `first` and `second`.
static td_ints parse_labels(td_scanner *s, const char *letters, int64_t *first, int64_t *second) {
  td_word word = {td_scan_here(s)};
  while (s->at < s->end && ((*s->at >= '0' && *s->at <= '9') || (*s->at >= 'a' && *s->at <= 'z'))) s->at++;
  word.length = (size_t)(s->at - word.start);
  size_t rank = TD_MIN(TD_MAX(word.length, 2), 2 + TD_MAX_SPATIAL_RANK);
  int64_t *positions = TD_NEW(s->arena, int64_t, rank);
  for (size_t i = 0; i < rank; i++) {
    const char *found = memchr(word.start, i < 2 ? letters[i] : '0' + (int)i - 2, word.length);
    if (!found || word.length != rank) {
      td_scan_fail(s, word.start,
                   td_invalid("dimension labels must be %c, %c and digits from 0, each once", letters[0], letters[1]));
      return (td_ints){0};
    }
    positions[i] = found - word.start;
  }
  *first = positions[0];
  *second = positions[1];
  return (td_ints){rank - 2, positions + 2};
}

static void parse_conv_dims(td_scanner *s, td_conv_dims *conv) {
  conv->input_spatial = parse_labels(s, "bf", &conv->input_batch, &conv->input_feature);
  td_scan_expect(s, "_");
  conv->kernel_spatial = parse_labels(s, "io", &conv->kernel_input_feature, &conv->kernel_output_feature);
  td_scan_expect(s, "->");
  conv->output_spatial = parse_labels(s, "bf", &conv->output_batch, &conv->output_feature);
}

// {mode=highest}, or {tolerance={atol=0,rtol=1e-07,ulps=1}}
static void parse_accuracy(td_scanner *s, td_accuracy *accuracy) {
  td_scan_expect(s, "{");
  accuracy->has_tolerance = td_scan_keyword(s, "tolerance");
  if (!accuracy->has_tolerance) td_scan_expect(s, "mode");
  td_scan_expect(s, "=");
  if (accuracy->has_tolerance) {
    TD_SCAN_LIST(s, "{", "}") {
      double *bound = td_scan_keyword(s, "atol")   ? &accuracy->absolute
                      : td_scan_keyword(s, "rtol") ? &accuracy->relative
                                                   : NULL;
      if (!bound) td_scan_expect(s, "ulps");
      td_scan_expect(s, "=");
      if (bound) *bound = td_float_decode(TD_F64, td_scan_float(s, TD_F64));
      if (!bound) accuracy->ulps = td_scan_int(s);
    }
  } else {
    accuracy->is_highest = !td_word_is(td_scan_name(s, "a mode"), "default");
  }
  td_scan_expect(s, "}");
}

typedef TD_VECTOR(td_computation *) callee_vector;

static void parse_callee(td_parser *parser, callee_vector *callees, size_t position) {
  td_scanner *s = &parser->scanner;
  td_word name = td_scan_name(s, "the name of a computation");
  td_computation *callee = td_map_get(&parser->computations, name.start, name.length);
  if (!callee) td_scan_fail(s, name.start, td_invalid("no computation %.*s is defined before this one", TD_SHOW(name)));
  while (callees->count <= position) TD_PUSH(s->arena, callees, NULL);
  if (callees->items[position]) td_scan_fail(s, name.start, td_invalid("branch %zu is given twice", position));
  callees->items[position] = callee;
}

static void parse_value(td_parser *parser, const td_attribute *row, td_instruction_draft *draft,
                        callee_vector *callees) {
  td_scanner *s = &parser->scanner;
  td_attributes *attributes = &draft->attributes.kept;
  switch (row->kind) {
  case TD_ATTRIBUTE_INT:
  case TD_ATTRIBUTE_BOOL:
  case TD_ATTRIBUTE_ENUM: td_attribute_set_number(row, &draft->attributes, parse_number(s, row)); break;
  case TD_ATTRIBUTE_FLOAT:
    TD_ATTRIBUTE_FIELD(double, row, attributes) = td_float_decode(TD_F32, td_scan_float(s, TD_F32));
    break;
  case TD_ATTRIBUTE_STRING:
    if (row->use == TD_ATTRIBUTE_OPTIONAL && td_scan_peek(s) != '"') {
      const char *start = s->at;  // A backend_config may be bare JSON, or a dictionary of MLIR.
      td_scan_skip_value(s);
      TD_ATTRIBUTE_FIELD(const char *, row, attributes) =
          td_word_copy(s->arena, (td_word){start, (size_t)(s->at - start)});
    } else {
      TD_ATTRIBUTE_FIELD(const char *, row, attributes) = td_word_copy(s->arena, td_scan_string(s));
    }
    break;
  case TD_ATTRIBUTE_GROUPS: td_scan_groups(s, attributes); break;
  case TD_ATTRIBUTE_PAIRS: td_scan_pairs(s, attributes); break;
  case TD_ATTRIBUTE_SLICE: parse_slice(s, attributes); break;
  case TD_ATTRIBUTE_PADDING: parse_padding(s, draft->instruction.shape, attributes); break;
  case TD_ATTRIBUTE_WINDOW: parse_window(s, &attributes->window); break;
  case TD_ATTRIBUTE_LABELS: parse_conv_dims(s, &attributes->conv); break;
  case TD_ATTRIBUTE_CALLEE: parse_callee(parser, callees, row->offset); break;
  case TD_ATTRIBUTE_CALLEES: {
    size_t position = 0;
    TD_SCAN_LIST(s, "{", "}") parse_callee(parser, callees, position++);
    break;
  }
  default: TD_ATTRIBUTE_FIELD(td_ints, row, attributes) = parse_list(s, row);
  }
}

static void parse_sharding(td_parser *parser, td_instruction_draft *draft) {
  td_scanner *s = &parser->scanner;
  const char *start = s->at;
  // After one fault the others do not matter, and each might have been read to the end of the text.
  if (!s->error && !parser->module->sharding_fault && !parser->reader.is_partitioned) {
    draft->sharding = td_scan_sharding(s);
    td_status fault = s->error;
    if (!fault) return;
    draft->sharding = NULL;
    s->error = NULL;
    s->at = start;
    td_note_sharding_fault(&parser->reader, fault);
  }
  td_scan_skip_value(s);
}

// The rows of an op that have a name in text and have not been read yet.
typedef struct open_rows {
  const td_attribute *items[16];
  size_t count;
} open_rows;

static const td_attribute *take_row(open_rows *rows, td_word name) {
  for (size_t i = 0; i < rows->count; i++) {
    const td_attribute *row = rows->items[i];
    if (!td_word_is(name, row->name)) continue;
    rows->items[i] = rows->items[--rows->count];
    return row;
  }
  return NULL;
}

void td_parse_attributes(td_parser *parser, td_instruction_draft *draft) {
  td_scanner *s = &parser->scanner;
  td_opcode opcode = draft->instruction.opcode;
  const char *start = s->at, *op_name = td_op_of(opcode)->name;
  bool only_waits = draft->phase == TD_UPDATING || draft->phase == TD_FINISHING;
  open_rows rows = {0};
  TD_EACH_ATTRIBUTE(row, opcode) {
    if (row->initial) td_attribute_set_number(row, &draft->attributes, row->initial);
    if (row->name && !only_waits) rows.items[rows.count++] = row;
  }
  callee_vector callees = {0};
  while (td_scan_accept(s, ",")) {
    td_word name = td_scan_name(s, "an attribute");
    td_scan_expect(s, "=");
    const td_attribute *row = take_row(&rows, name);
    if (row) {
      parse_value(parser, row, draft, &callees);
    } else if (td_word_is(name, "sharding")) {
      parse_sharding(parser, draft);
    } else if (td_word_is(name, "result_accuracy")) {
      parse_accuracy(s, &draft->accuracy);
    } else if (only_waits || opcode == TD_OP_CUSTOM_CALL || td_attribute_is_ignored(opcode, name.start, name.length)) {
      td_scan_skip_value(s);  // A custom-call is judged by its target alone.
    } else {
      td_scan_fail(s, name.start, td_invalid("attribute %.*s is repeated, or unknown for %s", TD_SHOW(name), op_name));
    }
  }
  for (size_t i = 0; i < rows.count; i++) {
    if (rows.items[i]->use != TD_ATTRIBUTE_REQUIRED) continue;
    td_scan_fail(s, start, td_invalid("%s needs the attribute %s", op_name, rows.items[i]->name));
  }
  draft->instruction.called_count = callees.count;
  draft->instruction.called = callees.items;
}
