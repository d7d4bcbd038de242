// NumPy's file format: a magic string, a version, the length of a header that is a Python dict, and the elements.
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/literal.h"

static const char magic[6] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};
enum { HEADER_ALIGNMENT = 64 };

static const struct {
  char kind;
  td_type_class type_class;
} kinds[] = {{'b', TD_CLASS_PRED},
             {'i', TD_CLASS_SIGNED},
             {'u', TD_CLASS_UNSIGNED},
             {'f', TD_CLASS_FLOAT},
             {'c', TD_CLASS_COMPLEX}};

// NumPy's letter for the type: 'V' if NumPy lacks it.
static char kind_of(td_type type) {
  const td_type_info *info = td_type_of(type);
  bool native = type == TD_PRED || (info->bits >= 8 && td_type_with(info->type_class, info->bits) == type);
  for (size_t i = 0; native && i < TD_COUNT(kinds); i++) {
    if (info->type_class == (unsigned)kinds[i].type_class) return kinds[i].kind;
  }
  return 'V';
}

bool td_numpy_has_type(td_type type) {
  return kind_of(type) != 'V';
}

static td_type type_of_items(char kind, long bytes, td_type void_type) {
  if (kind == 'f' && bytes == 1) return TD_F8E5M2;
  for (td_type type = TD_PRED; type < TD_TYPE_LIMIT; type++) {
    bool meant = kind != 'V' || void_type == type;
    if (meant && bytes > 0 && td_type_of(type)->bytes == bytes && kind_of(type) == kind) return type;
  }
  return TD_INVALID_TYPE;
}

typedef struct npy_header {
  char descr[16];
  bool fortran_order;
  size_t rank;
  int64_t dims[TD_MAX_RANK];
} npy_header;

static bool skip(const char **at, const char *word) {
  *at += strspn(*at, " \t\r\n");
  if (strncmp(*at, word, strlen(word)) != 0) return false;
  *at += strlen(word);
  return true;
}

// Only printable characters are taken, so that the string can go into a message.
static bool read_string(const char **at, char *string, size_t room) {
  if (!skip(at, "'") && !skip(at, "\"")) return false;
  char quote = (*at)[-1];
  size_t length = 0;
  for (; **at != quote; (*at)++) {
    if (**at < ' ' || **at > '~' || length + 1 == room) return false;
    string[length++] = **at;
  }
  string[length] = '\0';
  (*at)++;
  return true;
}

static bool read_dims(const char **at, npy_header *header) {
  if (!skip(at, "(")) return false;
  for (header->rank = 0; !skip(at, ")");) {
    if (!isdigit((unsigned char)**at) || header->rank == TD_MAX_RANK) return false;
    char *end = NULL;
    header->dims[header->rank++] = strtoll(*at, &end, 10);  // Saturates, and td_shape_check refuses that.
    *at = end;
    skip(at, "L");  // Python 2 wrote this.
    if (!skip(at, ",")) return skip(at, ")");
  }
  return true;
}

static td_status parse_header(const char *at, npy_header *header) {
  bool has_descr = false, has_order = false, has_shape = false;
  bool fine = skip(&at, "{");
  while (fine && !skip(&at, "}")) {
    char key[16];
    if (!read_string(&at, key, sizeof key) || !skip(&at, ":")) {
      fine = false;
    } else if (strcmp(key, "descr") == 0) {
      if (skip(&at, "[")) return td_invalid("arrays with named fields are not supported");
      fine = has_descr = read_string(&at, header->descr, sizeof header->descr);
    } else if (strcmp(key, "fortran_order") == 0) {
      header->fortran_order = skip(&at, "True");
      fine = has_order = header->fortran_order || skip(&at, "False");
    } else {
      fine = has_shape = strcmp(key, "shape") == 0 && read_dims(&at, header);
    }
    fine = fine && (skip(&at, ",") || *at == '}');
  }
  return fine && has_descr && has_order && has_shape ? NULL : td_invalid("the .npy header is malformed");
}

static td_status read_exactly(FILE *file, void *memory, size_t bytes, const char *what) {
  size_t got = fread(memory, 1, bytes, file);
  if (ferror(file)) return td_invalid("cannot read: %s", strerror(errno));
  return got == bytes ? NULL : td_invalid("the file is truncated: %s has %zu of %zu bytes", what, got, bytes);
}

static td_status read_header(FILE *file, npy_header *header) {
  unsigned char start[8] = {0};
  td_status status = read_exactly(file, start, sizeof start, "the header");
  if (!ferror(file) && memcmp(start, magic, sizeof magic) != 0) {
    td_status_free(status);
    return td_invalid("not a .npy file%s", memcmp(start, "PK", 2) == 0 ? ": unzip an .npz to get its arrays" : "");
  }
  TD_TRY(status);
  if (start[6] < 1 || start[6] > 3) return td_invalid(".npy format %d.%d is not supported", start[6], start[7]);
  uint32_t length = 0;
  TD_TRY(read_exactly(file, &length, start[6] == 1 ? 2 : 4, "the header"));
  if (length > TD_MAX_NPY_HEADER_BYTES) {
    return td_invalid("a .npy header of %" PRIu32 " bytes is over the limit of %d", length, TD_MAX_NPY_HEADER_BYTES);
  }
  char *text = calloc(length + 1, 1);
  if (!text) return td_out_of_memory();
  status = read_exactly(file, text, length, "the header");
  if (!status) status = parse_header(text, header);
  free(text);
  return status;
}

static td_status check_contents(const npy_header *header, const td_shape *shape, const td_shape *expected) {
  if (shape->type && (!expected || td_shape_equal(shape, expected))) return td_shape_check(shape);
  td_shape_brief_text brief = td_shape_brief(shape);
  const char *type = shape->type ? td_type_name(shape->type) : header->descr, *quote = shape->type ? "" : "'";
  if (!expected) {
    return td_invalid("'%s' is no element type of XLA%s", type,
                      strchr(type, 'V') ? "; void items need to be given theirs" : "");
  }
  return td_invalid("the file holds %s%s%s%s, but %s is expected", quote, type, quote, strchr(brief.text, '['),
                    td_shape_brief(expected).text);
}

// Spares an allocation for a header that claims more than is there. A pipe cannot tell, and is simply read.
static td_status check_length(FILE *file, size_t bytes) {
  off_t start = ftello(file);
  if (start < 0 || fseeko(file, 0, SEEK_END)) return NULL;
  off_t left = ftello(file) - start;
  if (fseeko(file, start, SEEK_SET)) return td_invalid("cannot read: %s", strerror(errno));
  if (left >= (off_t)bytes) return NULL;
  return td_invalid("the file is truncated: the array has %jd of %zu bytes", (intmax_t)left, bytes);
}

static td_status read_elements(FILE *file, td_literal array, bool big_endian) {
  const td_type_info *info = td_type_of(array.shape.type);
  size_t bytes = td_shape_bytes(&array.shape);
  unsigned char *data = array.leaves[0];
  TD_TRY(read_exactly(file, data, bytes, "the array"));
  if (fgetc(file) != EOF) return td_invalid("the file goes on after its array of %zu bytes", bytes);
  // An archive checks a member's checksum at its end.
  if (ferror(file)) return td_invalid("cannot read: %s", strerror(errno));
  size_t width = td_type_size(info->component ? info->component : array.shape.type);
  for (size_t at = 0; big_endian && at < bytes; at += width) {
    for (size_t low = at, high = at + width - 1; low < high; low++, high--) {
      unsigned char byte = data[low];
      data[low] = data[high];
      data[high] = byte;
    }
  }
  unsigned mask = info->bits < 8 ? (1U << info->bits) - 1 : 0;
  for (size_t at = 0; mask && at < bytes; at++) data[at] = array.shape.type == TD_PRED ? !!data[at] : data[at] & mask;
  return NULL;
}

static td_status read_npy(FILE *file, const td_shape *expected, td_type void_type, td_literal **array) {
  *array = NULL;
  npy_header header = {0};
  TD_TRY(read_header(file, &header));
  const char *kind = header.descr + strspn(header.descr, "<>|=");
  char *end = NULL;
  long item_bytes = *kind ? strtol(kind + 1, &end, 10) : 0;
  int64_t column_major[TD_MAX_RANK];
  for (size_t d = 0; d < header.rank; d++) column_major[d] = (int64_t)d;
  td_shape shape = {.type = type_of_items(*kind, end && !*end ? item_bytes : 0, void_type),
                    .rank = header.rank,
                    .dims = header.dims,
                    .minor_to_major = header.fortran_order ? column_major : NULL};
  TD_TRY(check_contents(&header, &shape, expected));
  TD_TRY(check_length(file, td_shape_bytes(&shape)));
  TD_TRY(td_literal_new(shape, array));
  td_status status = read_elements(file, **array, header.descr[0] == '>');
  if (status) {
    td_literal_free(*array);
    *array = NULL;
  }
  return status;
}

td_status td_literal_read_npy(FILE *file, const td_shape *expected, td_literal **array) {
  return read_npy(file, expected, expected ? expected->type : TD_INVALID_TYPE, array);
}

td_status td_literal_read_any_npy(FILE *file, td_type void_type, td_literal **array) {
  return read_npy(file, NULL, void_type, array);
}

td_text td_npy_header(td_arena *arena, const td_shape *shape) {
  // Format 1.0 has room for the header of any shape.
  static const char version_and_length[4] = {1};
  size_t item_bytes = td_type_size(shape->type);
  td_text header = {0};
  td_text_append(arena, &header, magic, sizeof magic);
  td_text_append(arena, &header, version_and_length, sizeof version_and_length);
  size_t start = header.count;
  td_text_printf(arena, &header, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (", item_bytes == 1 ? '|' : '<',
                 kind_of(shape->type), item_bytes);
  for (size_t d = 0; d < shape->rank; d++) td_text_printf(arena, &header, "%s%" PRId64, d ? ", " : "", shape->dims[d]);
  td_text_printf(arena, &header, "%s), }", shape->rank == 1 ? "," : "");
  td_text_printf(arena, &header, "%*s\n", (int)(-(header.count + 1) % HEADER_ALIGNMENT), "");
  uint16_t length = (uint16_t)(header.count - start);
  memcpy(header.items + start - sizeof length, &length, sizeof length);
  return header;
}

typedef struct write_job {
  td_arena arena;
  td_literal array;
  FILE *file;
} write_job;

static td_status write_array(void *context) {
  write_job *job = context;
  const td_shape *shape = &job->array.shape;
  size_t bytes = td_shape_bytes(shape);
  td_text header = td_npy_header(&job->arena, shape);
  const void *data = td_row_major(&job->arena, shape, job->array.leaves[0]);
  bool written = fwrite(header.items, header.count, 1, job->file) && (!bytes || fwrite(data, bytes, 1, job->file)) &&
                 fflush(job->file) == 0;
  return written ? NULL : td_error(TD_DATA_LOSS, "cannot write: %s", strerror(errno));
}

td_status td_literal_write_npy(td_literal array, FILE *file) {
  TD_TRY(td_literal_check(array));
  if (!td_shape_is_array(&array.shape)) {
    return td_invalid("a .npy file holds one array, not %s", td_shape_brief(&array.shape).text);
  }
  write_job job = {.array = array, .file = file};
  td_status status = td_arena_guard(&job.arena, write_array, &job);
  td_arena_free(&job.arena);
  return status;
}
