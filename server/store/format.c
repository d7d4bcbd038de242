#include "server/store/format.h"

#include <ctype.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/message.h"
#include "core/base/nibbles.h"
#include "core/formats/safetensors_types.h"
#include "server/base/key.h"
#include "server/store/checksum.h"

#define MAGIC "tensord\n"
#define DESCRIPTION_KEY "__tensord__"
enum { FORMAT_VERSION = 1, DATA_ALIGNMENT = 64 };

// The end of the file, in little-endian order. The two messages come right before it.
typedef struct footer {
  uint64_t contents_bytes, contents_checksum, name_bytes, name_checksum, version;
  char magic[8];
} footer;

// ---- Names of files ----

td_status td_file_name_of(const char *user, const char *name, td_file_name *file_name) {
  td_key hash;
  TD_TRY(TD_KEY_OF(&hash, {user, strlen(user)}, {name, strlen(name)}));
  char *text = file_name->text;
  size_t user_length = (size_t)snprintf(text, sizeof *file_name, "%.24s", user),
         length = (size_t)snprintf(text, sizeof *file_name, "%.24s-%.48s", user, name);
  for (size_t i = 0; i < length; i++) {
    if (i != user_length && !isalnum((unsigned char)text[i])) text[i] = '_';
  }
  snprintf(text + length, sizeof *file_name - length, "-%.32s" TD_STORED_SUFFIX, td_hash_text_of(&hash).text);
  return NULL;
}

td_file_name td_file_name_of_entries(uint64_t queue) {
  td_file_name name;
  snprintf(name.text, sizeof name.text, "entries.%016" PRIx64 TD_STORED_SUFFIX, queue);
  return name;
}

// ---- Writing ----

uint64_t td_stored_data_offset(const td_stored *stored) {
  enum { ENTRY_BYTES = 128, NUMBER_BYTES = 20 };
  uint64_t bytes = sizeof(uint64_t) + ENTRY_BYTES;
  for (size_t i = 0; i < stored->contents.n_checksums; i++) {
    bytes += ENTRY_BYTES + stored->arrays[i]->rank * NUMBER_BYTES + (stored->keys ? strlen(stored->keys[i]) : 0);
  }
  return TD_ROUND_UP(bytes, DATA_ALIGNMENT);
}

static int compare_keys(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// Otherwise the arrays go by their numbers.
static bool do_keys_serve(td_arena *arena, const td_stored *stored) {
  size_t count = stored->contents.n_checksums;
  if (!stored->keys || !count) return false;
  const char **keys = TD_COPY(arena, const char *, stored->keys, count);
  qsort((void *)keys, count, sizeof *keys, compare_keys);
  for (size_t i = 0; i < count; i++) {
    if (!keys[i][0] || strncmp(keys[i], "__", 2) == 0 || (i && strcmp(keys[i - 1], keys[i]) == 0)) return false;
    for (const char *at = keys[i]; *at; at++) {
      if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\') return false;
    }
  }
  return true;
}

// An array of a type that safetensors lacks is shown as its bytes.
static void print_tensor(td_arena *arena, td_text *header, const char *key, const td_shape *shape, uint64_t *offset) {
  const char *type = td_safetensors_type_name(shape->type);
  int64_t bytes = (int64_t)td_shape_device_bytes(shape);
  td_ints dims = type ? td_shape_dims(shape) : (td_ints){1, &bytes};
  td_text_printf(arena, header, "%c\"%s\":{\"dtype\":\"%s\",\"shape\":[", header->count ? ',' : '{', key,
                 type ? type : "U8");
  for (size_t i = 0; i < dims.count; i++) td_text_printf(arena, header, "%s%" PRId64, i ? "," : "", dims.items[i]);
  td_text_printf(arena, header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", *offset, *offset + (uint64_t)bytes);
  *offset += (uint64_t)bytes;
}

// Returns the size of all tensors.
static uint64_t print_header(td_arena *arena, const td_stored *stored, size_t description_bytes, char *start) {
  bool has_keys = do_keys_serve(arena, stored);
  td_text header = {0};
  uint64_t offset = 0, length = stored->contents.data_offset - sizeof length;
  for (size_t i = 0; i < stored->contents.n_checksums; i++) {
    print_tensor(arena, &header, has_keys ? stored->keys[i] : td_arena_printf(arena, "%zu", i), stored->arrays[i],
                 &offset);
  }
  print_tensor(arena, &header, DESCRIPTION_KEY, &TD_SHAPE(TD_U8, (int64_t)description_bytes), &offset);
  td_text_append(arena, &header, "}", 1);
  memcpy(start, &(uint64_t){htole64(length)}, sizeof length);
  memcpy(memset(start + sizeof length, ' ', length), header.items, header.count);
  return offset;
}

static td_text describe(td_arena *arena, const td_stored *stored) {
  Td__StoredContents message = stored->contents;
  message.n_values = stored->value_count;
  message.values = TD_NEW(arena, Td__ShapeProto *, stored->value_count);
  for (size_t i = 0; i < stored->value_count; i++) message.values[i] = td_shape_to_proto(arena, stored->values[i]);
  td_bytes contents = td_message_pack(arena, &message.base), name = td_message_pack(arena, &stored->name.base);
  footer end = {htole64(contents.size), htole64(td_checksum_of(contents)), htole64(name.size),
                htole64(td_checksum_of(name)), htole64(FORMAT_VERSION)};
  memcpy(end.magic, MAGIC, sizeof end.magic);
  td_text description = {0};
  td_text_append(arena, &description, contents.data, contents.size);
  td_text_append(arena, &description, name.data, name.size);
  td_text_append(arena, &description, &end, sizeof end);
  return description;
}

typedef struct completion {
  td_arena arena;
  const td_stored_file *file;
  const td_stored *stored;
  uint64_t file_bytes;
} completion;

static td_status complete(void *context) {
  completion *self = context;
  td_text description = describe(&self->arena, self->stored);
  uint64_t data_offset = self->stored->contents.data_offset;
  char *start = TD_NEW(&self->arena, char, data_offset);
  self->file_bytes = data_offset + print_header(&self->arena, self->stored, description.count, start);
  TD_TRY(td_stored_file_write(self->file, 0, (td_bytes){start, data_offset}));
  TD_TRY(td_stored_file_write(self->file, self->file_bytes - description.count,
                              (td_bytes){description.items, description.count}));
  return td_stored_file_sync(self->file);
}

td_status td_stored_complete(const td_stored_file *file, const td_stored *stored, uint64_t *file_bytes) {
  completion self = {.file = file, .stored = stored};
  td_status status = td_arena_guard(&self.arena, complete, &self);
  td_arena_free(&self.arena);
  *file_bytes = self.file_bytes;
  return status;
}

// ---- Reading ----

typedef struct reader {
  td_arena *arena;
  const td_stored_file *file;
  int descriptor;
  bool with_contents;
  td_stored *stored;
  uint64_t end;  // Of what has not been read.
  size_t leaves_seen, arrays_seen;
  uint64_t data_bytes;
} reader;

static td_status read_from_end(reader *self, uint64_t bytes, void **data) {
  if (bytes > self->end) return td_stored_file_damage(self->file, "it has been cut short");
  self->end -= bytes;
  *data = TD_NEW(self->arena, char, bytes);
  return td_stored_file_read(self->file, self->descriptor, self->end, *data, bytes);
}

static td_status as_damage(const reader *self, td_status status) {
  if (!status || td_status_code(status) == TD_RESOURCE_EXHAUSTED) return status;
  td_status damage = td_stored_file_damage(self->file, td_status_message(status));
  td_status_free(status);
  return damage;
}

static td_status read_message(reader *self, uint64_t bytes, uint64_t checksum, const ProtobufCMessageDescriptor *type,
                              void *message) {
  void *data = NULL;
  ProtobufCMessage *unpacked = NULL;
  TD_TRY(read_from_end(self, bytes, &data));
  if (td_checksum_of((td_bytes){data, bytes}) != checksum) {
    return td_stored_file_damage(self->file, "its description does not match its checksum");
  }
  TD_TRY(as_damage(self, td_message_unpack(self->arena, type, (td_bytes){data, bytes}, &unpacked)));
  memcpy(message, unpacked, type->sizeof_message);
  return NULL;
}

static td_status find_arrays(reader *self, const td_shape *shape) {
  const Td__StoredContents *contents = &self->stored->contents;
  for (size_t i = 0; i < shape->tuple_size; i++) TD_TRY(find_arrays(self, &shape->elements[i]));
  if (!td_shape_is_array(shape)) return NULL;
  TD_REQUIRE(self->leaves_seen < contents->n_leaves, "it lists too few arrays");
  size_t number = contents->leaves[self->leaves_seen++], bytes = td_shape_device_bytes(shape);
  TD_REQUIRE(number <= self->arrays_seen && number < contents->n_checksums, "it numbers its arrays wrongly");
  if (number == self->arrays_seen) {
    self->stored->arrays[self->arrays_seen++] = shape;
    self->data_bytes = td_saturating_add(self->data_bytes, bytes);
  }
  TD_REQUIRE(bytes == td_shape_device_bytes(self->stored->arrays[number]), "an array has two sizes");
  return NULL;
}

static td_status check_contents(reader *self) {
  td_stored *stored = self->stored;
  const Td__StoredContents *contents = &stored->contents;
  stored->value_count = contents->n_values;
  stored->values = TD_NEW(self->arena, const td_shape *, contents->n_values);
  stored->arrays = TD_NEW(self->arena, const td_shape *, contents->n_checksums);
  for (size_t i = 0; i < contents->n_values; i++) {
    TD_TRY(td_shape_from_proto(self->arena, contents->values[i], &stored->values[i]));
    TD_TRY(find_arrays(self, stored->values[i]));
  }
  TD_REQUIRE(self->leaves_seen == contents->n_leaves && self->arrays_seen == contents->n_checksums &&
                 td_saturating_add(contents->data_offset, self->data_bytes) == self->end,
             "its arrays do not fill it");
  TD_REQUIRE(!stored->name.name[0] || contents->n_values == !stored->name.queue, "it has the wrong number of values");
  TD_REQUIRE(contents->infeed_count <= contents->n_values, "it has too few entries");
  return NULL;
}

static td_status read_description(void *context) {
  // No checksum covers the sizes, and a wrong one must not make a start read the arrays.
  enum { MOST_NAME_BYTES = 64 << 10, MOST_CONTENTS_BYTES = 1 << 30 };
  reader *self = context;
  footer *end = NULL;
  TD_TRY(read_from_end(self, sizeof *end, (void **)&end));
  if (memcmp(end->magic, MAGIC, sizeof end->magic) != 0) {
    return td_stored_file_damage(self->file, "it has been cut short, or tensord did not write it");
  }
  if (le64toh(end->version) != FORMAT_VERSION) {
    return td_error(TD_FAILED_PRECONDITION, "the stored file %s has version %" PRIu64 ", and this server reads only %d",
                    self->file->name.text, le64toh(end->version), FORMAT_VERSION);
  }
  if (le64toh(end->name_bytes) > MOST_NAME_BYTES || le64toh(end->contents_bytes) > MOST_CONTENTS_BYTES) {
    return td_stored_file_damage(self->file, "its description has an impossible size");
  }
  TD_TRY(read_message(self, le64toh(end->name_bytes), le64toh(end->name_checksum), &td__stored_name__descriptor,
                      &self->stored->name));
  self->stored->contents_checksum = le64toh(end->contents_checksum);
  if (!self->with_contents) return NULL;
  TD_TRY(read_message(self, le64toh(end->contents_bytes), le64toh(end->contents_checksum),
                      &td__stored_contents__descriptor, &self->stored->contents));
  return as_damage(self, check_contents(self));
}

td_status td_stored_read(td_arena *arena, const td_stored_file *file, bool with_contents, td_stored *stored) {
  reader self = {arena, file, -1, with_contents, stored, file->bytes};
  *stored = (td_stored){0};
  TD_TRY(td_stored_file_open(file, &self.descriptor));
  td_status status = td_arena_guard(arena, read_description, &self);
  close(self.descriptor);
  return status;
}
