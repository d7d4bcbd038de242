#include "server/arrays/file_reader.h"

#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "server/store/checksum.h"

// Stands for a td_buffer. The block may get another file meanwhile.
typedef struct stored_array {
  td_stored_file *file;
  uint64_t offset, bytes, checksum;
} stored_array;

typedef struct file_reader {
  td_device base;
  td_store *store;
  size_t references;  // Of its arrays, and of the job.
  td_command *reads;  // The job has the first.
  td_disk_job job;
  td_read *read;
  td_checksum *checksum;
  td_stored_file *file;  // That the job has read from last.
  td_status failure;     // Of an earlier read. The checksum has missed its bytes, so no later one can be judged.
} file_reader;

static void release_reader(file_reader *self) {
  if (--self->references) return;
  td_status_free(self->failure);
  free(self->checksum);
  free(self);
}

static td_status read_range(file_reader *self, td_buffer_range range, char *data, int *descriptor) {
  const stored_array *array = (const stored_array *)range.buffer;
  if (*descriptor < 0 || array->file != self->file) {
    if (*descriptor >= 0) close(*descriptor);
    TD_TRY(td_stored_file_open(self->file = array->file, descriptor));
  }
  TD_TRY(td_stored_file_read(array->file, *descriptor, array->offset + range.offset, data, range.bytes));
  td_checksum_add(self->checksum, (td_bytes){data, range.bytes});
  if (range.offset + range.bytes < array->bytes || td_checksum_take(self->checksum) == array->checksum) return NULL;
  return td_stored_file_damage(array->file, "an array does not match its checksum");
}

static td_status read_ranges(td_disk_job *job) {
  file_reader *self = TD_CONTAINER(job, file_reader, job);
  const td_read *read = self->read;
  char *data = read->destination;
  int descriptor = -1;
  td_status status = td_status_clone(self->failure);
  for (size_t i = 0; i < read->range_count && !status; data += read->ranges[i++].bytes) {
    status = read_range(self, read->ranges[i], data, &descriptor);
  }
  if (descriptor >= 0) close(descriptor);
  return status;
}

static void start_job(file_reader *self);

static void end_job(td_disk_job *job, td_status status) {
  file_reader *self = TD_CONTAINER(job, file_reader, job);
  td_command *done = self->reads;
  if (status && !self->failure) {
    td_stored_file_note(self->file, status);
    self->failure = td_status_clone(status);
  }
  self->reads = done->next;
  if (self->reads) start_job(self);
  done->status = status;
  done->done(done);
  release_reader(self);
}

static void start_job(file_reader *self) {
  self->references++;
  self->read = (td_read *)self->reads;
  self->job = (td_disk_job){read_ranges, end_job};
  td_store_start_job(self->store, &self->job);
}

static void read_arrays(td_device *device, td_read *read) {
  file_reader *self = (file_reader *)device;
  LL_APPEND(self->reads, &read->command);
  if (self->reads == &read->command) start_job(self);
}

static void release_array(td_device *device, td_buffer *buffer) {
  td_stored_file_release(((stored_array *)buffer)->file);
  free(buffer);
  release_reader((file_reader *)device);
}

static file_reader *create_reader(td_store *store) {
  static const td_device_calls calls = {.release = release_array, .read = read_arrays};
  file_reader *self = malloc(sizeof *self);
  if (!self) return NULL;
  *self = (file_reader){{&calls, "file"}, store, .checksum = td_checksum_create()};
  if (self->checksum) return self;
  free(self);
  return NULL;
}

td_status td_file_reader_add(td_device **reader, td_block *block, td_memory *account, td_copy **copy) {
  file_reader *self = *reader ? (file_reader *)*reader : create_reader(block->file->store);
  if (!self) return td_out_of_memory();
  self->references++;
  stored_array *array = malloc(sizeof *array);
  if (!array || !(*copy = td_copy_of_file(block, &self->base, (td_buffer *)array, account))) {
    free(array);
    release_reader(self);
    return td_out_of_memory();
  }
  *array = (stored_array){td_stored_file_retain(block->file), block->file_offset, block->bytes, block->checksum};
  *reader = &self->base;
  return NULL;
}
