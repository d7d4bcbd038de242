// A flatbuffer begins with the offset of its root table. A table begins with the distance back to its list of 16-bit
// offsets, whose third entry on are those of its fields. A vector or a string begins with its length.
#include "compiler/stablehlo/export.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/plain_text.h"

// The numbers of the fields that matter here, in JAX's serialization.fbs.
enum { EXPORT_ARGUMENTS = 3, EXPORT_PLATFORMS = 9, EXPORT_ARTIFACT = 13, EXPORT_KEPT_ARGUMENTS = 15 };
enum { ARGUMENT_DIMS = 1, ARGUMENT_TYPE = 2 };

// In the order of its DType. Keys are stored as so many u32, and float0 as pred.
static const struct {
  td_type type;
  int key_words;
} types[] = {{TD_PRED},     {TD_S8},         {TD_S16},      {TD_S32},        {TD_S64},    {TD_U8},
             {TD_U16},      {TD_U32},        {TD_U64},      {TD_F16},        {TD_F32},    {TD_F64},
             {TD_C64},      {TD_C128},       {TD_BF16},     {TD_S4},         {TD_U4},     {TD_F8E4M3B11FNUZ},
             {TD_F8E4M3FN}, {TD_F8E4M3FNUZ}, {TD_F8E5M2},   {TD_F8E5M2FNUZ}, {TD_PRED},   {TD_F8E4M3},
             {TD_F8E3M4},   {TD_F8E8M0FNU},  {TD_F4E2M1FN}, {TD_U32, 2},     {TD_U32, 4}, {TD_U32, 4}};

// What lies outside the bytes reads as 0 and marks them as damaged.
typedef struct flatbuffer {
  td_bytes bytes;
  bool is_damaged;
} flatbuffer;

typedef struct vector {
  size_t start, count;
} vector;

static bool holds(flatbuffer *self, size_t at, size_t bytes) {
  bool is_inside = at <= self->bytes.size && bytes <= self->bytes.size - at;
  self->is_damaged |= !is_inside;
  return is_inside;
}

static uint32_t load(flatbuffer *self, size_t at, size_t bytes) {
  uint32_t number = 0;
  if (holds(self, at, bytes)) memcpy(&number, (const char *)self->bytes.data + at, bytes);
  return number;
}

static size_t follow(flatbuffer *self, size_t at) {
  return at + load(self, at, 4);
}

// 0 if the field is absent.
static size_t find_field(flatbuffer *self, size_t table, size_t number) {
  size_t list = table - (size_t)(int32_t)load(self, table, 4), entry = 2 * (2 + number);
  size_t offset = entry < load(self, list, 2) ? load(self, list + entry, 2) : 0;
  return offset ? table + offset : 0;
}

// `reference` may be 0.
static vector read_vector(flatbuffer *self, size_t reference, size_t item_bytes) {
  if (!reference) return (vector){0};
  size_t at = follow(self, reference), count = load(self, at, 4);
  return holds(self, at + 4, count * item_bytes) ? (vector){at + 4, count} : (vector){0};
}

// Only its start, since one long string can be named many times.
typedef struct word {
  char text[40];
} word;

static word read_word(flatbuffer *self, size_t reference) {
  vector letters = read_vector(self, reference, 1);
  word found = {""};
  memcpy(found.text, (const char *)self->bytes.data + letters.start, TD_MIN(letters.count, sizeof found.text - 1));
  return found;
}

bool shlo_is_export(td_bytes program) {
  enum { FURTHEST_ROOT = 4096 };
  flatbuffer self = {program};
  size_t root = follow(&self, 0);
  return root && root % 4 == 0 && root < FURTHEST_ROOT && find_field(&self, root, EXPORT_ARTIFACT) && !self.is_damaged;
}

// The order in which the Python package chooses, too.
static td_status rank_platforms(td_arena *arena, flatbuffer *self, vector names, shlo_export *export) {
  static const char *const wanted[] = {"tensord", "cpu", "cuda", "rocm", "tpu"};
  TD_SUPPORT(names.count <= SHLO_MOST_PLATFORMS, "it is for more than %d platforms", SHLO_MOST_PLATFORMS);
  for (size_t rank = 0; rank <= TD_COUNT(wanted); rank++) {
    for (size_t i = 0; i < names.count; i++) {
      word name = read_word(self, names.start + 4 * i);
      size_t own = 0;
      while (own < TD_COUNT(wanted) && strcmp(name.text, wanted[own]) != 0) own++;
      if (own == rank) TD_PUSH(arena, &export->platforms, (int)i);
    }
  }
  return NULL;
}

// Its dimensions are decimal strings, or else symbolic. With no `shape`, they are only checked.
static td_status read_shape(td_arena *arena, flatbuffer *self, size_t argument, const td_shape **shape) {
  size_t type_field = find_field(self, argument, ARGUMENT_TYPE), code = type_field ? load(self, type_field, 1) : 0;
  vector sizes = read_vector(self, find_field(self, argument, ARGUMENT_DIMS), 4);
  TD_SUPPORT(sizes.count < TD_MAX_RANK, "an argument has %zu dimensions", sizes.count);
  int64_t dims[TD_MAX_RANK];
  for (size_t d = 0; d < sizes.count; d++) {
    word size = read_word(self, sizes.start + 4 * d);
    char *end = NULL;
    dims[d] = strtoll(size.text, &end, 10);
    TD_SUPPORT(
        !*end,
        "an argument has the symbolic dimension '%s', and dynamic shapes are not supported: export it for fixed sizes",
        td_plain_text(arena, size.text));
  }
  if (!shape) return NULL;
  TD_SUPPORT(code < TD_COUNT(types), "an unused argument is of JAX's type number %zu, which is not known", code);
  dims[sizes.count] = types[code].key_words;
  *shape = td_array_shape(arena, types[code].type, sizes.count + !!types[code].key_words, dims);
  return td_shape_check(*shape);
}

typedef struct reading {
  td_arena *arena;
  flatbuffer buffer;
  shlo_export *export;
} reading;

static td_status read_fields(void *context) {
  td_arena *arena = ((reading *)context)->arena;
  flatbuffer *self = &((reading *)context)->buffer;
  shlo_export *export = ((reading *)context)->export;
  size_t root = follow(self, 0);
  vector artifact = read_vector(self, find_field(self, root, EXPORT_ARTIFACT), 1);
  export->artifact = (td_bytes){(const char *)self->bytes.data + artifact.start, artifact.count};
  TD_TRY(rank_platforms(arena, self, read_vector(self, find_field(self, root, EXPORT_PLATFORMS), 4), export));
  vector arguments = read_vector(self, find_field(self, root, EXPORT_ARGUMENTS), 4);
  vector kept = read_vector(self, find_field(self, root, EXPORT_KEPT_ARGUMENTS), 2);
  TD_REQUIRE(export->platforms.count, "it names no platform");
  TD_SUPPORT(arguments.count <= UINT16_MAX + 1, "it has more arguments than its format can number");
  size_t taken = 0;
  for (size_t i = 0; i < arguments.count; i++) {
    bool is_kept = taken < kept.count && load(self, kept.start + 2 * taken, 2) == i;
    taken += is_kept;
    const td_shape *shape = NULL;
    TD_TRY(read_shape(arena, self, follow(self, arguments.start + 4 * i), is_kept ? NULL : &shape));
    TD_PUSH(arena, &export->unused, shape);
  }
  TD_REQUIRE(taken == kept.count, "it keeps arguments that it does not list");
  return NULL;
}

td_status shlo_read_export(td_arena *arena, td_bytes program, shlo_export *export) {
  reading self = {arena, {program}, export};
  td_status status = td_arena_guard(arena, read_fields, &self);
  if (self.buffer.is_damaged) {
    td_status_free(status);
    status = td_invalid("it is truncated or damaged");
  }
  return td_status_prefix(status, "reading a function that jax.export serialized");
}
