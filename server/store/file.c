#include "server/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static td_path place_of(const td_stored_file *file) {
  return td_path_in(file->store->folder, file->name.text);
}

static td_path aside_of(const td_stored_file *file) {
  char name[64];
  snprintf(name, sizeof name, TD_ASIDE_FOLDER "/%" PRIu64, file->number);
  return td_path_in(file->store->folder, name);
}

// ---- The record ----

td_stored_file *td_stored_file_create(td_store *store, td_file_owner owner, td_file_name name, uint64_t bytes) {
  td_stored_file *file = malloc(sizeof *file);
  if (!file) return NULL;
  *file = (td_stored_file){.references = 1, .store = store, .name = name, .number = ++store->files_ever};
  td_stored_file_resize(file, bytes);
  if (owner.account) td_stored_file_set_owner(file, owner);
  return file;
}

void td_stored_file_set_owner(td_stored_file *file, td_file_owner owner) {
  file->owner = owner;
  *owner.disk_used += file->bytes;
  td_memory_charge(owner.account, TD_OVERHEAD, sizeof *file);
}

void td_stored_file_resize(td_stored_file *file, uint64_t bytes) {
  file->store->bytes += bytes - file->bytes;
  if (file->owner.account) *file->owner.disk_used += bytes - file->bytes;
  file->bytes = bytes;
}

td_stored_file *td_stored_file_retain(td_stored_file *file) {
  file->references++;
  return file;
}

static td_status remove_aside(td_disk_job *job) {
  unlink(aside_of((td_stored_file *)job).text);
  return NULL;
}

static void free_record(td_disk_job *job, td_status status) {
  (void)status;
  free(job);
}

void td_stored_file_release(td_stored_file *file) {
  if (!file || --file->references) return;
  td_stored_file_resize(file, 0);
  if (file->owner.account) td_memory_refund(file->owner.account, TD_OVERHEAD, sizeof *file);
  td_status_free(file->failure);
  if (file->is_in_place) {
    free(file);
    return;
  }
  file->removal = (td_disk_job){remove_aside, free_record};
  td_store_start_job(file->store, &file->removal);
}

static td_status set_aside(td_disk_job *job) {
  return td_stored_file_swap((td_stored_file *)job, NULL, false);
}

static void on_set_aside(td_disk_job *job, td_status status) {
  td_stored_file *file = (td_stored_file *)job;
  file->is_in_place = status != NULL;
  if (status) TD_LOG(TD_ERROR, "store", TD_LOG_TEXT("file", place_of(file).text), TD_LOG_STATUS(status));
  td_status_free(status);
  td_stored_file_release(file);
}

void td_stored_file_discard(td_stored_file *file) {
  file->removal = (td_disk_job){set_aside, on_set_aside};
  td_store_start_job(file->store, &file->removal);
}

void td_stored_file_fail(td_stored_file *file, td_status status) {
  if (file->failure) return;
  file->failure = td_status_clone(status);
  file->store->damaged_files++;
  td_path path = file->is_in_place ? place_of(file) : aside_of(file);
  TD_LOG(TD_ERROR, "damage", TD_LOG_TEXT("file", path.text), TD_LOG_STATUS(status));
}

void td_stored_file_note(td_stored_file *file, td_status status) {
  if (td_status_code(status) == TD_DATA_LOSS) td_stored_file_fail(file, status);
}

// ---- Reading ----

td_status td_stored_file_damage(const td_stored_file *file, const char *cause) {
  return td_error(TD_DATA_LOSS, "the stored file %s is damaged: %s", file->name.text, cause);
}

static td_status cannot_read(const td_stored_file *file) {
  if (errno == ENOENT || errno == EIO) return td_stored_file_damage(file, strerror(errno));
  return td_error(TD_UNAVAILABLE, "cannot read the stored file %s: %s", file->name.text, strerror(errno));
}

// In this order, as a file is aside before another takes its place.
td_status td_stored_file_open(const td_stored_file *file, int *descriptor) {
  int in_place = open(place_of(file).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC), error = errno;
  *descriptor = open(aside_of(file).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (*descriptor < 0 && errno == ENOENT) {
    *descriptor = in_place;
  } else {
    error = errno;
    if (in_place >= 0) close(in_place);
  }
  errno = error;
  return *descriptor < 0 ? cannot_read(file) : NULL;
}

td_status td_stored_file_read(const td_stored_file *file, int descriptor, uint64_t offset, void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = pread(descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
    if (count <= 0) return count ? cannot_read(file) : td_stored_file_damage(file, "it has been cut short");
    done += (size_t)count;
  }
  return NULL;
}

// ---- Writing ----

static td_status cannot_write(void) {
  if (errno == ENOSPC || errno == EDQUOT) {
    return td_error(TD_RESOURCE_EXHAUSTED, "the server's disk is full: %s", strerror(errno));
  }
  return td_error(TD_UNAVAILABLE, "the server cannot write to its data folder: %s", strerror(errno));
}

// A network file system may report a failed write only now.
static td_status close_written(int descriptor, bool has_succeeded) {
  td_status status = has_succeeded ? NULL : cannot_write();
  if (descriptor >= 0 && close(descriptor) != 0 && !status) return cannot_write();
  return status;
}

td_status td_stored_file_write(const td_stored_file *file, uint64_t offset, td_bytes bytes) {
  int descriptor = open(aside_of(file).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  size_t done = 0;
  for (ssize_t count = 0; descriptor >= 0 && done < bytes.size; done += (size_t)count) {
    count = pwrite(descriptor, (const char *)bytes.data + done, bytes.size - done, (off_t)(offset + done));
    if (count < 0) break;
  }
  bool is_written = descriptor >= 0 && done == bytes.size;
  // So that the disk works meanwhile, and the sync at the end is short.
  if (is_written) sync_file_range(descriptor, (off_t)offset, (off_t)bytes.size, SYNC_FILE_RANGE_WRITE);
  return close_written(descriptor, is_written);
}

static td_status sync_path(const char *path) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  return close_written(descriptor, descriptor >= 0 && fsync(descriptor) == 0);
}

td_status td_stored_file_sync(const td_stored_file *file) {
  return sync_path(aside_of(file).text);
}

static td_status keep_damaged(const td_stored_file *file) {
  char name[sizeof file->name + 64];
  snprintf(name, sizeof name, "%s.%lld-%" PRIu64 ".damaged", file->name.text, (long long)time(NULL), file->number);
  bool is_kept = link(place_of(file).text, td_path_in(file->store->folder, name).text) == 0;
  return is_kept || errno == ENOENT ? NULL : cannot_write();
}

td_status td_stored_file_swap(const td_stored_file *old, const td_stored_file *added, bool keeps_old) {
  if (keeps_old) TD_TRY(keep_damaged(old));
  const td_stored_file *either = old ? old : added;
  td_path place = place_of(either), aside = aside_of(either);
  // The operator may have taken the old one away.
  bool has_old = old && (added ? link : rename)(place.text, aside.text) == 0;
  if (old && !has_old && errno != ENOENT) return cannot_write();
  bool is_swapped = !added || rename(aside_of(added).text, place.text) == 0;
  td_status status = is_swapped ? sync_path(either->store->folder) : cannot_write();
  if (status && is_swapped && has_old) rename(aside.text, place.text);
  if (status && is_swapped && !has_old && added) unlink(place.text);
  if (status && !is_swapped && has_old) unlink(aside.text);
  return status;
}
