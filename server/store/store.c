#include "server/store/store.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/wire/address.h"
#include "server/base/key.h"

// In the state folder.
#define ADDRESSES_FOLDER "addresses"

// The bytes of the lock file. A server has the first until it ends, and the second until it begins to stop.
enum { WRITING, SERVING };

static int set_lock(int file, int command, short type, off_t byte) {
  return fcntl(file, command, &(struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1});
}

static td_status cannot(const char *action, const char *folder) {
  return td_error(TD_FAILED_PRECONDITION, "cannot %s the data folder %s: %s", action, folder, strerror(errno));
}

// A file outlasts a power cut only if the folders on its way do.
static td_status make_folder(const char *folder) {
  if (access(folder, F_OK) == 0) return NULL;
  td_path path;
  if (!td_make_folders(folder) || !realpath(folder, path.text)) return cannot("make", folder);
  for (char *above = path.text; above[1];) {
    int descriptor = open(above = dirname(above), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) fsync(descriptor);
    if (descriptor >= 0) close(descriptor);
  }
  return NULL;
}

static td_status take_lock(td_store *store, const char *folder) {
  store->lock = open(td_path_in(folder, "lock").text, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (store->lock < 0) return cannot("write to", folder);
  if (set_lock(store->lock, F_SETLK, F_WRLCK, SERVING) != 0) {
    if (errno != EAGAIN && errno != EACCES) return cannot("lock", folder);
    return td_error(TD_ALREADY_EXISTS, "another server uses the data folder %s", folder);
  }
  if (set_lock(store->lock, F_SETLK, F_WRLCK, WRITING) == 0) return NULL;
  TD_LOG(TD_INFO, "store", TD_LOG_TEXT("data_dir", folder),
         TD_LOG_TEXT("message", "waiting for a server that is stopping"));
  return set_lock(store->lock, F_SETLKW, F_WRLCK, WRITING) == 0 ? NULL : cannot("lock", folder);
}

static td_status empty_aside(const char *folder) {
  td_path path = td_path_in(folder, TD_ASIDE_FOLDER);
  DIR *aside = td_make_folders(path.text) ? opendir(path.text) : NULL;
  if (!aside) return cannot("write to", folder);
  td_status status = td_check_folder(path.text, geteuid());
  for (const struct dirent *found; !status && (found = readdir(aside));) {
    if (found->d_name[0] != '.' && unlinkat(dirfd(aside), found->d_name, 0) != 0) status = cannot("tidy", folder);
  }
  closedir(aside);
  return status;
}

static td_status take_folder(td_store *store, const char *folder) {
  TD_TRY(make_folder(folder));
  TD_TRY(td_check_folder(folder, geteuid()));
  TD_TRY(take_lock(store, folder));
  TD_TRY(empty_aside(folder));
  struct statvfs about;
  if (statvfs(folder, &about) != 0) return cannot("measure", folder);
  store->capacity = (uint64_t)about.f_blocks * about.f_frsize;
  store->folder = folder;
  return NULL;
}

// It has a hint of the server's first address, and a hash.
static td_status name_own_folder(const td_options *options, td_path *path) {
  td_address_text usual = td_default_address();
  const char *text = options->listen.count ? options->listen.items[0] : usual.text;
  td_address address;
  TD_TRY(td_address_parse(text, &address));
  td_path base = {0};
  if (address.is_unix && address.local.sun_path[0] != '/' && !getcwd(base.text, sizeof base.text)) base.text[0] = '\0';
  td_key hash;
  TD_TRY(TD_KEY_OF(&hash, {base.text, strlen(base.text)}, {text, strlen(text)}));
  char hint[64], name[128];
  snprintf(hint, sizeof hint, "%.*s", (int)sizeof hint - 1, text);
  for (char *at = hint; *at; at++) *at = isalnum((unsigned char)*at) ? *at : '_';
  snprintf(name, sizeof name, ADDRESSES_FOLDER "/%s-%.16s", hint, td_hash_text_of(&hash).text);
  *path = td_path_in(options->state_dir, name);
  return NULL;
}

// A new address takes the usual folder if that is free, so names stay when a server moves. A link remembers that, and
// otherwise the address gets a folder in the link's place. So the order in which servers start later changes nothing.
static td_status take_default_folder(td_store *store, const td_options *options) {
  if (!options->state_dir) return td_error(TD_FAILED_PRECONDITION, "the server has no home folder");
  TD_TRY(name_own_folder(options, &store->own_folder));
  const char *own = store->own_folder.text;
  struct stat about;
  bool is_known = lstat(own, &about) == 0;
  if (is_known && !S_ISLNK(about.st_mode)) return take_folder(store, own);
  td_status status = take_folder(store, options->data_dir);
  if (is_known) return status;
  if (td_status_code(status) == TD_ALREADY_EXISTS) {
    td_status_free(status);
    td_store_close(store);
    return take_folder(store, own);
  }
  // A state folder that is read-only around its data folder cannot have a second one anyway.
  if (!status && td_make_folders(td_path_in(options->state_dir, ADDRESSES_FOLDER).text)) (void)!symlink("../data", own);
  return status;
}

td_status td_store_open(td_store *store, uv_loop_t *loop, const td_options *options) {
  *store = (td_store){loop, .lock = -1};
  if (options->has_no_data_dir || (options->owner && options->is_data_dir_default)) return NULL;
  td_status status =
      options->is_data_dir_default ? take_default_folder(store, options) : take_folder(store, options->data_dir);
  if (!status) return NULL;
  td_store_close(store);
  status = td_status_append(status, "; start this server with a --data-dir of its own, or with --no-data-dir");
  if (!options->is_data_dir_default) return status;
  store->fault = td_status_prefix(status, "names cannot be stored");
  TD_LOG(TD_WARNING, "store", TD_LOG_TEXT("message", td_status_message(store->fault)));
  return NULL;
}

void td_store_announce_stop(const td_store *store) {
  if (store->folder) set_lock(store->lock, F_SETLK, F_UNLCK, SERVING);
}

void td_store_close(td_store *store) {
  if (store->loop && store->lock >= 0) close(store->lock);
  store->lock = -1;
  td_status_free(store->fault);
  store->fault = NULL;
}

// ---- Jobs ----

static void run_job(uv_work_t *work) {
  td_disk_job *job = TD_CONTAINER(work, td_disk_job, work);
  job->status = job->run(job);
}

static void end_job(uv_work_t *work, int result) {
  (void)result;
  td_disk_job *job = TD_CONTAINER(work, td_disk_job, work);
  job->store->jobs--;
  job->done(job, job->status);
}

void td_store_start_job(td_store *store, td_disk_job *job) {
  job->store = store;
  store->jobs++;
  store->jobs_ever++;
  uv_queue_work(store->loop, &job->work, run_job, end_job);
}
