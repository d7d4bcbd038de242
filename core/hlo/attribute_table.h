// The one description of every attribute. It drives copying, keys, HLO text and HloInstructionProto.
#pragma once

#include "core/hlo/attributes.h"

typedef enum td_attribute_kind {
  // Numbers.
  TD_ATTRIBUTE_INT,
  TD_ATTRIBUTE_BOOL,
  TD_ATTRIBUTE_ENUM,
  // A td_ints.
  TD_ATTRIBUTE_LIST,    // {1,2}
  TD_ATTRIBUTE_SINGLE,  // 1
  TD_ATTRIBUTE_GROUPS,  // {{1},{2}}. The sizes have a nameless row.
  TD_ATTRIBUTE_PAIRS,   // {{1,2}}
  // Other fields.
  TD_ATTRIBUTE_FLOAT,
  TD_ATTRIBUTE_STRING,
  TD_ATTRIBUTE_LITERAL,
  // These exist only in text. The first four spell several fields, which have nameless rows.
  TD_ATTRIBUTE_SLICE,
  TD_ATTRIBUTE_PADDING,
  TD_ATTRIBUTE_WINDOW,
  TD_ATTRIBUTE_LABELS,
  TD_ATTRIBUTE_CALLEE,  // `offset` is its position among the callees.
  TD_ATTRIBUTE_CALLEES,
} td_attribute_kind;

typedef enum td_attribute_use {
  TD_ATTRIBUTE_OPTIONAL,
  TD_ATTRIBUTE_REQUIRED,   // In text.
  TD_ATTRIBUTE_READ_ONLY,  // Another way to say something, which readers accept and nothing writes.
} td_attribute_use;

typedef enum td_comparison_type {
  TD_COMPARE_UNSTATED,
  TD_COMPARE_FLOAT,
  TD_COMPARE_TOTAL_ORDER,
  TD_COMPARE_SIGNED,
  TD_COMPARE_UNSIGNED,
} td_comparison_type;

// XLA has more. Those up to BF16 multiply once, with no more digits than TF32 has.
typedef enum td_dot_algorithm {
  TD_DOT_UNSTATED = 0,
  TD_DOT_BF16 = 6,
  TD_DOT_TF32 = 9,
  TD_DOT_F32 = 11,
  TD_DOT_F64 = 12
} td_dot_algorithm;

// What a reader collects. Only read-only rows point past `kept`.
typedef struct td_read_attributes {
  td_attributes kept;
  td_comparison_type comparison_type;
  td_dot_algorithm dot_algorithm;
} td_read_attributes;

typedef struct td_attribute {
  const char *name;  // In text, or NULL.
  td_attribute_kind kind;
  size_t offset;
  // These two end at the first zero.
  td_opcode ops[8];
  uint8_t proto[5];  // Field numbers, from HloInstructionProto inwards.
  td_attribute_use use;
  const char *const *words;  // How values are spelled, by value. Ends with NULL; "" is no value.
  int64_t initial;           // What a number is unless stated.
} td_attribute;

extern const td_attribute td_attribute_rows[];
extern const size_t td_attribute_row_count;
// The rows of an op: start with NULL, and go on until NULL.
const td_attribute *td_next_attribute(td_opcode opcode, const td_attribute *previous);
#define TD_EACH_ATTRIBUTE(row, opcode) for (const td_attribute *(row) = NULL; ((row) = td_next_attribute(opcode, row));)

// Whether text may have this attribute, which cannot change a result.
bool td_attribute_is_ignored(td_opcode opcode, const char *name, size_t length);

static inline bool td_attribute_is_number(const td_attribute *row) {
  return row->kind <= TD_ATTRIBUTE_ENUM;
}
static inline bool td_attribute_is_list(const td_attribute *row) {
  return row->kind >= TD_ATTRIBUTE_LIST && row->kind <= TD_ATTRIBUTE_PAIRS;
}

#define TD_ATTRIBUTE_FIELD(T, row, attributes) (*(T *)((char *)(attributes) + (row)->offset))
int64_t td_attribute_number(const td_attribute *row, const td_attributes *attributes);
void td_attribute_set_number(const td_attribute *row, td_read_attributes *attributes, int64_t value);

// NULL if the value has no word.
const char *td_attribute_word(const td_attribute *row, int64_t value);
// -1 if the word is none of the row's.
int64_t td_attribute_value(const td_attribute *row, const char *word, size_t length);

// The lists of a window in text, such as `stride=2x2`.
typedef struct td_window_part {
  const char *name;
  size_t offset, second_offset;  // In td_window. Only padding has two.
  int64_t initial;
} td_window_part;
extern const td_window_part td_window_parts[6];
