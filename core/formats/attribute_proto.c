// Numbers and lists alike move as a list of values. A repeated message on the way to a field holds one value in each
// of its entries.
#include "core/formats/attribute_proto.h"

#include <string.h>

#include "core/base/message.h"
#include "core/formats/groups.h"
#include "core/hlo/names.h"

// One field of one message.
typedef struct field_view {
  const ProtobufCFieldDescriptor *descriptor;
  void *member;
  size_t *count;  // NULL unless the field is repeated, and `member` points to its array.
} field_view;

static field_view view(const ProtobufCMessage *message, unsigned number) {
  const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(message->descriptor, number);
  char *base = (char *)message;
  bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
  return (field_view){field, base + field->offset, is_repeated ? (size_t *)(base + field->quantifier_offset) : NULL};
}

static void write_values(td_arena *arena, const td_attribute *row, ProtobufCMessage *message, const uint8_t *path,
                         td_ints values) {
  field_view field = view(message, *path);
  void *items = field.member;
  if (field.count && !*field.count) {
    *field.count = values.count;
    *(void **)field.member = TD_NEW(arena, int64_t, values.count);  // Room for items of any type.
  }
  if (field.count) items = *(void **)field.member;
  for (size_t i = 0; i < (field.count ? *field.count : 1); i++) {
    switch (field.descriptor->type) {
    case PROTOBUF_C_TYPE_MESSAGE: {
      ProtobufCMessage **inner = (ProtobufCMessage **)items + i;
      if (!*inner) *inner = td_message_new(arena, field.descriptor->descriptor);
      write_values(arena, row, *inner, path + 1, field.count ? (td_ints){1, &values.items[i]} : values);
      break;
    }
    case PROTOBUF_C_TYPE_STRING:
      ((const char **)items)[i] =
          values.items[i] || row->use == TD_ATTRIBUTE_REQUIRED ? td_attribute_word(row, values.items[i]) : "";
      break;
    case PROTOBUF_C_TYPE_INT64: ((int64_t *)items)[i] = values.items[i]; break;
    default: ((int32_t *)items)[i] = (int32_t)values.items[i];  // A bool too.
    }
  }
}

void td_attributes_to_proto(td_arena *arena, td_opcode opcode, const td_attributes *attributes,
                            Td__HloInstructionProto *proto) {
  TD_EACH_ATTRIBUTE(row, opcode) {
    if (!row->proto[0] || row->use == TD_ATTRIBUTE_READ_ONLY) continue;
    void *member = view(&proto->base, row->proto[0]).member;
    if (row->kind == TD_ATTRIBUTE_FLOAT) {
      *(float *)member = (float)TD_ATTRIBUTE_FIELD(const double, row, attributes);
    } else if (row->kind == TD_ATTRIBUTE_STRING) {
      *(const char **)member = TD_ATTRIBUTE_FIELD(const char *, row, attributes);
    } else if (row->kind == TD_ATTRIBUTE_GROUPS) {
      td_groups_to_proto(arena, attributes, proto);
    } else if (row->kind == TD_ATTRIBUTE_PAIRS) {
      td_pairs_to_proto(arena, attributes, proto);
    } else if (td_attribute_is_number(row)) {
      write_values(arena, row, &proto->base, row->proto, TD_INTS(td_attribute_number(row, attributes)));
    } else {
      td_ints list = TD_ATTRIBUTE_FIELD(const td_ints, row, attributes);
      if (list.count) write_values(arena, row, &proto->base, row->proto, list);
    }
  }
}

typedef TD_VECTOR(int64_t) value_vector;

static td_status read_word(const td_attribute *row, const char *word, int64_t *value) {
  bool is_unstated = !*word && row->use != TD_ATTRIBUTE_REQUIRED;
  *value = is_unstated ? 0 : td_attribute_value(row, word, strlen(word));
  return *value < 0 ? td_invalid("%s cannot be %s", row->name, *word ? td_brief_name(word).text : "left out") : NULL;
}

static td_status read_values(td_arena *arena, const td_attribute *row, const ProtobufCMessage *message,
                             const uint8_t *path, value_vector *values) {
  field_view field = view(message, *path);
  const void *items = field.count ? *(void **)field.member : field.member;
  for (size_t i = 0; i < (field.count ? *field.count : 1); i++) {
    int64_t value = 0;
    switch (field.descriptor->type) {
    case PROTOBUF_C_TYPE_MESSAGE: {
      const ProtobufCMessage *inner = ((ProtobufCMessage *const *)items)[i];
      if (inner) TD_TRY(read_values(arena, row, inner, path + 1, values));
      continue;
    }
    case PROTOBUF_C_TYPE_STRING: TD_TRY(read_word(row, ((const char *const *)items)[i], &value)); break;
    case PROTOBUF_C_TYPE_INT64: value = ((const int64_t *)items)[i]; break;
    default: value = ((const int32_t *)items)[i];
    }
    TD_PUSH(arena, values, value);
  }
  return NULL;
}

td_status td_attributes_from_proto(td_arena *arena, td_opcode opcode, const Td__HloInstructionProto *proto,
                                   td_read_attributes *attributes) {
  TD_EACH_ATTRIBUTE(row, opcode) {
    if (!row->proto[0]) continue;
    const void *member = view(&proto->base, row->proto[0]).member;
    value_vector values = {0};
    if (row->kind == TD_ATTRIBUTE_FLOAT) {
      TD_ATTRIBUTE_FIELD(double, row, attributes) = *(const float *)member;
    } else if (row->kind == TD_ATTRIBUTE_STRING) {
      TD_ATTRIBUTE_FIELD(const char *, row, attributes) = *(const char *const *)member;
    } else if (row->kind == TD_ATTRIBUTE_GROUPS) {
      TD_TRY(td_groups_from_proto(arena, proto, &attributes->kept));
    } else if (row->kind == TD_ATTRIBUTE_PAIRS) {
      td_pairs_from_proto(arena, proto, &attributes->kept);
    } else if (td_attribute_is_number(row)) {
      TD_TRY(read_values(arena, row, &proto->base, row->proto, &values));
      int64_t value = values.count ? values.items[0] : 0;
      // Zero is absent, which for a bool means false.
      td_attribute_set_number(row, attributes, value || row->kind == TD_ATTRIBUTE_BOOL ? value : row->initial);
    } else {
      TD_TRY(read_values(arena, row, &proto->base, row->proto, &values));
      TD_ATTRIBUTE_FIELD(td_ints, row, attributes) = (td_ints){values.count, values.items};
    }
  }
  return NULL;
}
