#include "client/tensorctl/io/npz.h"

#include <errno.h>
#include <string.h>

#include "client/tensorctl/io/files.h"
#include "core/base/literal.h"
#include "core/base/plain_text.h"

// The archive's comment is this. The members' comments, each of which is limited in length, make up the manifest.
static const char manifest_mark[] = "tensord manifest";

// The default would move an array in pieces of 4 or 8 KiB.
enum { BUFFER_BYTES = 256 << 10 };

// ---- Reading ----

static td_status take_error(zip_error_t *error) {
  td_status status = td_invalid("cannot read it as a zip archive: %s", zip_error_strerror(error));
  zip_error_fini(error);
  return status;
}

// Folders, and what the archiver of macOS adds.
static bool is_clutter(const char *name) {
  return (*name && name[strlen(name) - 1] == '/') || strncmp(name, "__MACOSX/", strlen("__MACOSX/")) == 0;
}

td_status ctl_open_npz(td_arena *arena, const char *path, zip_t **archive, ctl_tensors *tensors,
                       ctl_manifest **manifest) {
  int code = 0;
  if (*archive) zip_discard(*archive);
  if (!(*archive = zip_open(path, ZIP_RDONLY, &code))) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    return take_error(&error);
  }
  td_text comments = {0};
  for (zip_uint64_t i = 0, count = (zip_uint64_t)zip_get_num_entries(*archive, 0); i < count; i++) {
    const char *name = zip_get_name(*archive, i, 0), *comment = zip_file_get_comment(*archive, i, NULL, 0);
    if (!name) return take_error(zip_get_error(*archive));
    if (is_clutter(name)) continue;
    TD_REQUIRE(ctl_has_suffix(name, ".npy"), "it is a zip archive but no .npz, since it holds %.200s",
               td_plain_text(arena, name));
    TD_PUSH(arena, tensors, (ctl_tensor){ctl_stem(arena, name), .offset = i});
    if (comment) td_text_append(arena, &comments, comment, strlen(comment));
  }
  const char *mark = zip_get_archive_comment(*archive, NULL, 0);
  *manifest = NULL;
  if (!mark || strcmp(mark, manifest_mark) != 0) return NULL;
  return ctl_read_manifest(arena, (td_bytes){comments.items, comments.count}, manifest);
}

static ssize_t read_member(void *member, char *buffer, size_t room) {
  zip_int64_t bytes = zip_fread(member, buffer, room);
  if (bytes < 0) errno = EBADMSG;
  return bytes;
}

static int close_member(void *member) {
  return zip_fclose(member) ? EOF : 0;
}

td_status ctl_open_npz_member(zip_t *archive, const ctl_tensor *tensor, FILE **file) {
  zip_file_t *member = zip_fopen_index(archive, tensor->offset, 0);
  if (!member) return take_error(zip_get_error(archive));
  *file = fopencookie(member, "r", (cookie_io_functions_t){.read = read_member, .close = close_member});
  static char buffer[BUFFER_BYTES];
  if (*file) (void)setvbuf(*file, buffer, _IOFBF, sizeof buffer);
  if (!*file) zip_fclose(member);
  return *file ? NULL : td_out_of_memory();
}

// ---- Writing. libzip pulls each member from a source, and pushes the archive into another ----

typedef struct writer {
  td_session *session;
  FILE *file;
  td_literal *array;  // Of the member that is being written.
  td_status status;
} writer;

typedef struct member {
  writer *writer;
  const ctl_tensor *tensor;
  td_text header;
  size_t position;
} member;

// The cause is in the writer's status.
static zip_int64_t report_error(void *data, zip_uint64_t room) {
  return zip_error_to_data(&(zip_error_t){ZIP_ER_WRITE}, data, room);
}

static zip_int64_t report_size(zip_stat_t *about, size_t bytes) {
  about->size = bytes;
  about->valid |= ZIP_STAT_SIZE;
  return sizeof *about;
}

static zip_int64_t give_bytes(member *self, void *data, size_t room) {
  bool is_header = self->position < self->header.count;
  size_t start = self->position - (is_header ? 0 : self->header.count);
  size_t bytes = TD_MIN(room, (is_header ? self->header.count : td_shape_bytes(&self->tensor->shape)) - start);
  if (bytes) memcpy(data, (is_header ? self->header.items : (char *)self->writer->array->leaves[0]) + start, bytes);
  self->position += bytes;
  return (zip_int64_t)bytes;
}

static zip_int64_t serve_member(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command) {
  member *self = context;
  writer *all = self->writer;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
  case ZIP_SOURCE_ERROR: return report_error(data, bytes);
  case ZIP_SOURCE_STAT: return report_size(data, self->header.count + td_shape_bytes(&self->tensor->shape));
  case ZIP_SOURCE_READ: return give_bytes(self, data, bytes);
  case ZIP_SOURCE_OPEN:
    td_literal_free(all->array);
    all->array = NULL;
    all->status = td_download(all->session, self->tensor->handle, &all->array, NULL);
    return all->status ? -1 : 0;
  default: return 0;
  }
}

static zip_int64_t check_write(writer *self, zip_int64_t result) {
  if (result < 0 && !self->status) self->status = td_error(TD_DATA_LOSS, "cannot write: %s", strerror(errno));
  return result;
}

// To a reader it is empty.
static zip_int64_t serve_archive(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command) {
  writer *self = context;
  const zip_source_args_seek_t *place = data;
  switch (command) {
  case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
  case ZIP_SOURCE_ERROR: return report_error(data, bytes);
  case ZIP_SOURCE_STAT: return report_size(data, 0);
  case ZIP_SOURCE_WRITE:
    return check_write(self, fwrite(data, 1, bytes, self->file) == bytes ? (zip_int64_t)bytes : -1);
  case ZIP_SOURCE_SEEK_WRITE: return check_write(self, fseeko(self->file, place->offset, place->whence));
  case ZIP_SOURCE_TELL_WRITE: return check_write(self, ftello(self->file));
  default: return 0;
  }
}

static bool add_member(zip_t *archive, member *self, const char *name, const char **manifest) {
  zip_source_t *source = zip_source_function(archive, serve_member, self);
  zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) zip_source_free(source);
  const char *comment = *manifest;
  zip_uint16_t bytes = (zip_uint16_t)strnlen(comment, UINT16_MAX);
  *manifest += bytes;
  return index >= 0 && zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_comment(archive, (zip_uint64_t)index, comment, bytes, 0) == 0;
}

td_status ctl_write_npz(td_arena *arena, td_session *session, ctl_tensors tensors, const char *manifest, FILE *file) {
  TD_REQUIRE(strlen(manifest) <= tensors.count * UINT16_MAX,
             "an .npz has no room for this tree and metadata beside %zu arrays: name a .safetensors file",
             tensors.count);
  (void)setvbuf(file, td_arena_alloc(arena, 1, BUFFER_BYTES), _IOFBF, BUFFER_BYTES);
  writer self = {session, file};
  member *members = TD_NEW(arena, member, tensors.count);
  const char **names = TD_NEW(arena, const char *, tensors.count);
  for (size_t i = 0; i < tensors.count; i++) {
    members[i] = (member){&self, &tensors.items[i], td_npy_header(arena, &tensors.items[i].shape)};
    names[i] = td_arena_printf(arena, "%s.npy", tensors.items[i].name);
    TD_REQUIRE(strlen(names[i]) <= UINT16_MAX, "a name is too long for an .npz: name a .safetensors file");
  }
  zip_source_t *target = zip_source_function_create(serve_archive, &self, NULL);
  zip_t *archive = target ? zip_open_from_source(target, ZIP_TRUNCATE, NULL) : NULL;
  if (!archive) {
    zip_source_free(target);
    return td_out_of_memory();
  }
  bool is_fine = zip_set_archive_comment(archive, manifest_mark, sizeof manifest_mark - 1) == 0;
  for (size_t i = 0; i < tensors.count && is_fine; i++) is_fine = add_member(archive, &members[i], names[i], &manifest);
  if (!is_fine || zip_close(archive) != 0) {
    if (!self.status) self.status = td_error(TD_DATA_LOSS, "cannot write: %s", zip_strerror(archive));
    zip_discard(archive);
  }
  td_literal_free(self.array);
  return self.status;
}
