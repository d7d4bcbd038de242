#include "core/base/plain_text.h"

#include <inttypes.h>
#include <openssl/asn1.h>
#include <string.h>

// Unicode 16's categories Cc, Cf, Zl and Zp, which steer a terminal, reorder what is shown or cannot be seen. The C
// library's iswprint passes Cf.
static const struct {
  uint32_t first, last;
} unprintable[] = {
    {0x0000, 0x001f},   {0x007f, 0x009f},   {0x00ad, 0x00ad},   {0x0600, 0x0605},   {0x061c, 0x061c},
    {0x06dd, 0x06dd},   {0x070f, 0x070f},   {0x0890, 0x0891},   {0x08e2, 0x08e2},   {0x180e, 0x180e},
    {0x200b, 0x200f},   {0x2028, 0x202e},   {0x2060, 0x2064},   {0x2066, 0x206f},   {0xfeff, 0xfeff},
    {0xfff9, 0xfffb},   {0x110bd, 0x110bd}, {0x110cd, 0x110cd}, {0x13430, 0x1343f}, {0x1bca0, 0x1bca3},
    {0x1d173, 0x1d17a}, {0xe0001, 0xe0001}, {0xe0020, 0xe007f},
};

static bool is_printable(uint32_t code) {
  for (size_t i = 0; i < TD_COUNT(unprintable) && unprintable[i].first <= code; i++) {
    if (code <= unprintable[i].last) return false;
  }
  return true;
}

td_character td_read_character(const char *text, size_t bytes) {
  enum { MOST_CHARACTER_BYTES = 4 };
  unsigned long code = 0;
  int length = UTF8_getc((const unsigned char *)text, (int)TD_MIN(bytes, MOST_CHARACTER_BYTES), &code);
  if (length <= 0 || (code >= 0xd800 && code < 0xe000) || code > 0x10ffff) return (td_character){(uint8_t)*text, 1};
  return (td_character){(uint32_t)code, (size_t)length, is_printable((uint32_t)code)};
}

bool td_is_plain_text(const char *text) {
  for (const char *end = text + strlen(text); text < end;) {
    td_character character = td_read_character(text, (size_t)(end - text));
    if (!character.is_plain) return false;
    text += character.bytes;
  }
  return true;
}

const char *td_plain_text(td_arena *arena, const char *text) {
  const char *end = text + strlen(text);
  char *copy = TD_NEW(arena, char, (size_t)(end - text) + 1);
  for (char *to = copy; text < end;) {
    td_character character = td_read_character(text, (size_t)(end - text));
    to = character.is_plain ? mempcpy(to, text, character.bytes) : mempcpy(to, "?", 1);
    text += character.bytes;
  }
  return copy;
}

void td_copy_start(char *to, size_t room, const char *text) {
  size_t length = strnlen(text, room - 1);
  while (length && td_is_within_character(text + length)) length--;
  *(char *)mempcpy(to, text, length) = '\0';
}

void td_write_escaped(FILE *file, const char *text, size_t bytes) {
  for (const char *at = text, *end = text + bytes; at < end;) {
    td_character character = td_read_character(at, (size_t)(end - at));
    if (character.is_plain || *at == '\n' || *at == '\t') {
      (void)fwrite_unlocked(at, 1, character.bytes, file);
    } else if (character.bytes == 1) {
      (void)fprintf(file, "\\x%02" PRIx32, character.code);
    } else {
      (void)fprintf(file, character.code <= UINT16_MAX ? "\\u%04" PRIx32 : "\\U%08" PRIx32, character.code);
    }
    at += character.bytes;
  }
}

td_size_text td_size(uint64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  int unit = bytes ? (63 - __builtin_clzll(bytes)) / 10 : 0;
  td_size_text size;
  (void)snprintf(size.text, sizeof size.text, "%.*f %s", !!unit, (double)bytes / (double)(1ULL << 10 * unit),
                 units[unit]);
  return size;
}
