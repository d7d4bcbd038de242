// Pinning and unpinning may wait for the whole card, so tasks do them.
#include "devices/cuda/worker/pinned.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <uthash.h>

typedef struct mapping {
  uint64_t name;
  char *start;
  size_t bytes;
  bool is_pinned;
  atomic_int unfinished_tasks;  // Of these two, which may run in either order.
  td_gpu_task pinning, unpinning;
  UT_hash_handle hh;
} mapping;

static mapping *mappings;

static mapping *find(uint64_t name) {
  mapping *found = NULL;
  HASH_FIND(hh, mappings, &name, sizeof name, found);
  return found;
}

static void report(td_status cause) {
  td_gpu_notice(td_status_prefix(cause, "a client's transfers take one more copy"));
}

static void finish_task(mapping *self) {
  if (--self->unfinished_tasks) return;
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  if (self->is_pinned) td_gpu_require(cudaHostUnregister(self->start), "cannot unpin memory");
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  munmap(self->start, self->bytes);
  free(self);
}

static void pin(td_gpu_task *task) {
  mapping *self = TD_CONTAINER(task, mapping, pinning);
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  cudaError_t error = cudaHostRegister(self->start, self->bytes, cudaHostRegisterDefault);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  self->is_pinned = error == cudaSuccess;
  if (self->is_pinned) td_parent_send((td_link_message){TD_REMOTE_PINNED, .subject = self->name}, NULL);
  if (!self->is_pinned) report(td_gpu_check(error, "cannot pin its ring"));
  finish_task(self);
}

static void unpin(td_gpu_task *task) {
  finish_task(TD_CONTAINER(task, mapping, unpinning));
}

void td_gpu_pin(const td_link_message *message, int file) {
  char *start = mmap(NULL, message->detail, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) report(td_error(TD_UNAVAILABLE, "cannot map its ring: %s", strerror(errno)));
  if (file >= 0) close(file);
  if (start == MAP_FAILED) return;
  mapping *added = td_gpu_new(sizeof *added);
  *added = (mapping){message->subject, start, message->detail, .unfinished_tasks = 2, {pin}, {unpin}};
  HASH_ADD(hh, mappings, name, sizeof added->name, added);
  td_gpu_start(&added->pinning);
}

void td_gpu_unpin(const td_link_message *message, void *body) {
  (void)body;
  mapping *old = find(message->subject);
  if (!old) return;
  HASH_DELETE(hh, mappings, old);
  td_gpu_start(&old->unpinning);
}

char *td_gpu_pinned_start(uint64_t name) {
  return find(name)->start;
}
