// Telling the forms of a program apart.
#include <string.h>

#include "core/base/message.h"
#include "core/formats/serialize.h"
#include "core/formats/text.h"
#include "core/verify/verify.h"

static bool starts_with(td_bytes bytes, const char *prefix) {
  return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

// Every HloModuleProto has control characters, such as the tag of its computations.
static bool is_binary(td_bytes bytes) {
  const uint8_t *data = bytes.data;
  for (size_t i = 0; i < bytes.size; i++) {
    if (data[i] < '\t' || (data[i] > '\r' && data[i] < ' ')) return true;
  }
  return false;
}

// A message starts with the tag of field 1, 2 or 3. The first of these is also a newline.
static bool is_text(td_bytes program) {
  return !(starts_with(program, "\x0a") || starts_with(program, "\x12") || starts_with(program, "\x1a")) ||
         !is_binary(program);
}

// Field 1 is the module in an HloProto, and the name in an HloModuleProto.
static td_bytes unwrap(td_bytes message) {
  if (!starts_with(message, "\x0a")) return message;
  const uint8_t *at = (const uint8_t *)message.data + 1, *end = at + message.size - 1;
  uint64_t size = 0;
  bool is_whole = td_read_varint(&at, end, &size) && size <= (uint64_t)(end - at);
  return is_whole && is_binary((td_bytes){at, size}) ? (td_bytes){at, size} : message;
}

static td_status drop_unused(void *module) {
  td_module_sort(module);
  return NULL;
}

td_status td_read_program_for(td_arena *arena, td_bytes program, td_device_counts counts, td_module **module) {
  if (!program.size) return td_invalid("the program is empty");
  if (starts_with(program, "\xff\xfe") || starts_with(program, "\xfe\xff")) {
    return td_invalid("the program is UTF-16 text; save it as UTF-8");
  }
  if (is_text(program)) {
    TD_TRY(td_parse_module(arena, program, module));
  } else {
    TD_TRY(td_status_prefix(td_deserialize_module(arena, unwrap(program), module),
                            "reading a binary program as HloModuleProto"));
  }
  td_module_set_counts(*module, counts);
  TD_TRY(td_verify(*module));
  return td_arena_guard(arena, drop_unused, *module);
}
