// Users' text and sizes, made fit for a terminal or for JSON.
#pragma once

#include "core/base/arena.h"

// Plain text is valid UTF-8 without control characters, format characters (bidi overrides among them) and separators
// of lines or paragraphs. A byte that begins no character stands for itself, and is not plain.
typedef struct td_character {
  uint32_t code;
  size_t bytes;
  bool is_plain;
} td_character;

// The first of a text that is not empty.
td_character td_read_character(const char *text, size_t bytes);
bool td_is_plain_text(const char *text);
// A copy with '?' for each character that is not plain.
const char *td_plain_text(td_arena *arena, const char *text);
// Copies as many whole characters as fit, and a NUL.
void td_copy_start(char *to, size_t room, const char *text);
// Writes lines of text with escapes for what is not plain, except newline and tab.
void td_write_escaped(FILE *file, const char *text, size_t bytes);

// For people, such as "1.5 GiB".
typedef struct td_size_text {
  char text[32];
} td_size_text;
td_size_text td_size(uint64_t bytes);

// Whether a cut before this byte would split a character of UTF-8.
static inline bool td_is_within_character(const char *at) {
  return (*at & 0xc0) == 0x80;
}
