#include "client/tensorctl/io/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/io/text.h"
#include "core/formats/safetensors_types.h"

// The format's own limit.
enum { MOST_HEADER_BYTES = 100000000, HEADER_ALIGNMENT = 8 };
#define METADATA_KEY "__metadata__"
#define MANIFEST_KEY "tensord"

static void sort(ctl_tensors *tensors, int (*compare)(const void *, const void *)) {
  if (tensors->count) qsort(tensors->items, tensors->count, sizeof *tensors->items, compare);
}

// ---- Reading ----

static td_status read_tensor(td_arena *arena, json_t *entry, ctl_tensor *tensor) {
  const char *type = NULL;
  json_t *dims = NULL;
  json_int_t begin = 0, end = 0;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{ss so s[II!]}", "dtype", &type, "shape", &dims, "data_offsets", &begin,
                     &end)) {
    return td_invalid("%s", error.text);
  }
  int64_t *sizes = TD_NEW(arena, int64_t, json_array_size(dims));
  tensor->shape = (td_shape){.rank = json_array_size(dims), .dims = sizes};
  bool is_list = json_is_array(dims);
  for (size_t i = 0; i < tensor->shape.rank; i++) {
    is_list &= json_is_integer(json_array_get(dims, i));
    sizes[i] = json_integer_value(json_array_get(dims, i));
  }
  if (!is_list) return td_invalid("its shape is not a list of whole numbers");
  for (td_type known = TD_PRED; known < TD_TYPE_LIMIT; known++) {
    const char *name = td_safetensors_type_name(known);
    if (name && strcmp(name, type) == 0) tensor->shape.type = known;
  }
  if (!tensor->shape.type)
    return td_error(TD_UNIMPLEMENTED, "the type %.40s is not supported", td_plain_text(arena, type));
  TD_TRY(td_shape_check(&tensor->shape));
  tensor->offset = (uint64_t)begin;
  if (begin >= 0 && end >= begin && (uint64_t)(end - begin) == td_shape_bytes(&tensor->shape)) return NULL;
  return td_invalid("%s has %zu bytes, but its data goes from %lld to %lld", td_shape_brief(&tensor->shape).text,
                    td_shape_bytes(&tensor->shape), begin, end);
}

static int by_place(const void *a, const void *b) {
  const ctl_tensor *first = a, *second = b;
  if (first->offset != second->offset) return first->offset < second->offset ? -1 : 1;
  return !td_shape_bytes(&second->shape) - !td_shape_bytes(&first->shape);
}

static td_status check_places(td_arena *arena, ctl_tensors *tensors, uint64_t start, uint64_t file_bytes) {
  sort(tensors, by_place);
  uint64_t end = start;
  for (size_t i = 0; i < tensors->count; i++) {
    ctl_tensor *tensor = &tensors->items[i];
    tensor->offset += start;
    if (tensor->offset != end)
      return td_invalid("the data of %.200s does not follow that before it", td_plain_text(arena, tensor->name));
    end += td_shape_bytes(&tensor->shape);
    if (end > file_bytes)
      return td_invalid("the file is truncated, within the data of %.200s", td_plain_text(arena, tensor->name));
  }
  return end == file_bytes ? NULL
                           : td_invalid("the file goes on for %" PRIu64 " bytes after its tensors", file_bytes - end);
}

static td_status read_metadata(td_arena *arena, json_t *metadata, ctl_safetensors *header) {
  const json_t *manifest = json_object_get(metadata, MANIFEST_KEY);
  if (json_is_string(manifest)) {
    td_bytes text = {json_string_value(manifest), json_string_length(manifest)};
    TD_TRY(ctl_read_manifest(arena, text, &header->manifest));
    json_object_del(metadata, MANIFEST_KEY);
  }
  if (json_object_size(metadata)) header->metadata = ctl_json_text(arena, metadata, 0);
  return NULL;
}

td_status ctl_read_safetensors_header(td_arena *arena, FILE *file, ctl_safetensors *header) {
  *header = (ctl_safetensors){0};
  off_t file_bytes = fseeko(file, 0, SEEK_END) == 0 ? ftello(file) : -1;
  if (file_bytes < 0 || fseeko(file, 0, SEEK_SET)) return td_invalid("safetensors cannot be read from a pipe");
  uint64_t length = 0;
  if (!fread(&length, sizeof length, 1, file) || ungetc(getc(file), file) != '{') {
    return td_invalid("it is no .npy, .npz or safetensors file");
  }
  length = le64toh(length);
  if (length > MOST_HEADER_BYTES || sizeof length + length > (uint64_t)file_bytes) {
    return td_invalid("a header of %" PRIu64 " bytes is longer than the file, or than the limit of %d", length,
                      MOST_HEADER_BYTES);
  }
  char *text = TD_NEW(arena, char, length + 1);
  if (fread(text, 1, length, file) != length) return td_invalid("cannot read: %s", strerror(errno));
  json_auto_t *object = NULL;
  TD_TRY(td_status_prefix(ctl_parse_json((td_bytes){text, length}, &object), "the header"));
  TD_TRY(read_metadata(arena, json_object_get(object, METADATA_KEY), header));
  const char *name = NULL;
  json_t *entry = NULL;
  json_object_foreach(object, name, entry) {
    if (strcmp(name, METADATA_KEY) == 0) continue;
    ctl_tensor tensor = {td_arena_printf(arena, "%s", name)};
    td_status status = read_tensor(arena, entry, &tensor);
    if (status) return td_status_prefix(status, "the tensor %.200s", td_plain_text(arena, name));
    TD_PUSH(arena, &header->tensors, tensor);
  }
  return check_places(arena, &header->tensors, sizeof length + length, (uint64_t)file_bytes);
}

// ---- Writing ----

// So that each is aligned in a file that is mapped.
static int widest_first(const void *a, const void *b) {
  const ctl_tensor *first = a, *second = b;
  int wider = (int)td_type_size(second->shape.type) - (int)td_type_size(first->shape.type);
  return wider ? wider : strcmp(first->name, second->name);
}

bool ctl_is_safetensors_metadata(const char *metadata) {
  json_auto_t *object = json_loads(metadata, 0, NULL);
  json_t *value = NULL;
  const char *key = NULL;
  bool fits = json_object_size(object) && !json_object_get(object, MANIFEST_KEY);
  json_object_foreach(object, key, value) fits &= json_is_string(value);
  return fits;
}

// A value that came from a plain file gets no manifest, so that other tools can go on changing it.
static td_status add_metadata(td_arena *arena, json_t *header, const td_published *about, ctl_tensors tensors) {
  bool fits = ctl_is_safetensors_metadata(about->metadata);
  json_auto_t *metadata = fits ? json_loads(about->metadata, 0, NULL) : json_object();
  const char *left_over = fits ? "" : about->metadata, *manifest = NULL;
  if (*left_over || !ctl_keys_suffice(about, tensors)) {
    TD_TRY(ctl_write_manifest(arena, about, tensors, left_over, &manifest));
    if (json_object_set_new(metadata, MANIFEST_KEY, json_string(manifest))) return td_out_of_memory();
  }
  return (fits || manifest) && json_object_set(header, METADATA_KEY, metadata) ? td_out_of_memory() : NULL;
}

static td_status add_tensor(json_t *header, const ctl_tensor *tensor, uint64_t *offset) {
  const char *type = td_safetensors_type_name(tensor->shape.type);
  TD_SUPPORT(type, "safetensors cannot hold %s: name an .npz file, or use --out", td_type_name(tensor->shape.type));
  json_t *dims = json_array();
  for (size_t i = 0; i < tensor->shape.rank; i++) json_array_append_new(dims, json_integer(tensor->shape.dims[i]));
  bool is_whole = json_array_size(dims) == tensor->shape.rank;
  json_int_t begin = (json_int_t)*offset, end = (json_int_t)(*offset += td_shape_bytes(&tensor->shape));
  json_t *entry = json_pack("{ss so s[II]}", "dtype", type, "shape", dims, "data_offsets", begin, end);
  return json_object_set_new(header, tensor->name, entry) == 0 && is_whole ? NULL : td_out_of_memory();
}

td_status ctl_write_safetensors_header(td_arena *arena, FILE *file, const td_published *about, ctl_tensors tensors) {
  json_auto_t *header = json_object();
  TD_TRY(add_metadata(arena, header, about, tensors));
  sort(&tensors, widest_first);
  uint64_t offset = 0;
  for (size_t i = 0; i < tensors.count; i++) TD_TRY(add_tensor(header, &tensors.items[i], &offset));
  const char *text = ctl_json_text(arena, header, 0);
  if (!text) return td_out_of_memory();
  size_t length = TD_ROUND_UP(strlen(text), HEADER_ALIGNMENT);
  fwrite(&(uint64_t){htole64(length)}, sizeof(uint64_t), 1, file);
  fprintf(file, "%-*s", (int)length, text);
  return NULL;
}
