#include "client/pjrt/package.h"

#include <stdlib.h>

#include "client/pjrt/buffer.h"
#include "client/pjrt/calls.h"
#include "client/pjrt/interrupt.h"
#include "client/session/session.h"
#include "client/session/strings.h"
#include "client/session/threads.h"

// The package holds JAX's backend while it calls, so the client lasts.
td_status td_pjrt_session(td_session **session, int64_t *devices, size_t count) {
  const pjrt_client *client = pjrt_newest_client;
  if (!client || count > client->device_count) {
    return td_error(TD_FAILED_PRECONDITION, "JAX is not connected to tensord");
  }
  TD_TRY(pjrt_check_process(client));
  *session = client->session;
  for (size_t i = 0; i < count; i++) devices[i] = client->devices[i]->number;
  return NULL;
}

// A name on a private server would be seen by nobody, and lost with this process.
static td_status check_can_share(const td_session *session) {
  if (!session->server) return NULL;
  return td_error(
      TD_FAILED_PRECONDITION,
      "names need a server that other processes can reach, and this one has a private server: start "
      "tensord before this process first uses it, and set TENSORD_SERVER if it is not at the default address");
}

td_status td_pjrt_publish(td_session *session, const char *name, uint32_t device, const uint64_t *values,
                          const char *const *leaf_names, const char *metadata, bool shared, bool replace,
                          bool memory_only) {
  TD_TRY(check_can_share(session));
  size_t count = td_count_strings(leaf_names);
  td_handle *handles = calloc(count + 1, sizeof *handles), tuple = 0;
  if (!handles) return td_out_of_memory();
  for (size_t i = 0; i < count; i++) handles[i] = values[i] & ~PJRT_ADDRESS_BIT;
  td_status status = td_construct_tuple(session, device, (td_handles){count, handles}, &tuple);
  td_future *ready = NULL;
  if (!status) status = td_wait(session, tuple, &ready);
  if (!status) status = pjrt_await_interruptibly(ready);
  td_publish_options options = {
      .shared = shared, .replace = replace, .leaf_names = leaf_names, .metadata = metadata, .memory_only = memory_only};
  if (!status) status = td_publish(session, name, tuple, &options);
  td_release(session, tuple);
  free(handles);
  return status;
}

td_status td_pjrt_unpublish(td_session *session, const char *name) {
  TD_TRY(check_can_share(session));
  return td_unpublish(session, name);
}

// ---- Looking up ----

typedef struct lookup {
  td_pjrt_found found;
  td_session *session;
  td_published *about;
} lookup;

// Takes `value`.
static td_status add_leaves(lookup *self, const td_shape *shape, td_handle value) {
  if (shape->type != TD_TUPLE) {
    size_t i = self->found.count++;
    const char *name = i < self->about->leaf_name_count ? self->about->leaf_names[i] : NULL;
    self->found.leaves[i] = (td_pjrt_leaf){value, name, td_type_name(shape->type), shape->rank, shape->dims};
    return NULL;
  }
  td_handle *elements = calloc(shape->tuple_size + 1, sizeof *elements);
  td_status status =
      elements ? td_deconstruct_tuple(self->session, value, shape->tuple_size, elements) : td_out_of_memory();
  for (size_t i = 0; elements && i < shape->tuple_size; i++) {
    if (status) {
      td_release(self->session, elements[i]);
    } else {
      status = add_leaves(self, &shape->elements[i], elements[i]);
    }
  }
  free(elements);
  td_release(self->session, value);
  return status;
}

static td_status find_leaves(lookup *self, td_ints devices, const char *name) {
  td_handle value = 0;
  TD_TRY(td_lookup(self->session, name, &value, &self->about));
  size_t id = 0;
  while (id < devices.count && devices.items[id] != self->about->device) id++;
  td_status status = NULL;
  if (id == devices.count) {
    td_handle unseen = value;
    id = 0;
    status = td_copy_to_device(self->session, unseen, (uint32_t)devices.items[id], &value, NULL);
    td_release(self->session, unseen);
  }
  self->found = (td_pjrt_found){id, self->about->metadata, 0,
                                calloc(td_shape_leaf_count(&self->about->shape) + 1, sizeof(td_pjrt_leaf))};
  if (self->found.leaves && !status) return add_leaves(self, &self->about->shape, value);
  td_release(self->session, value);
  return status ? status : td_out_of_memory();
}

td_status td_pjrt_lookup(td_session *session, const char *name, const int64_t *devices, size_t count,
                         td_pjrt_found **found) {
  TD_TRY(check_can_share(session));
  lookup *self = malloc(sizeof *self);
  if (!self) return td_out_of_memory();
  *self = (lookup){.session = session};
  td_status status = find_leaves(self, (td_ints){count, devices}, name);
  if (status) td_pjrt_end_lookup(&self->found);
  *found = status ? NULL : &self->found;
  return status;
}

void td_pjrt_end_lookup(td_pjrt_found *found) {
  lookup *self = (lookup *)found;
  td_pjrt_adopt(NULL);
  for (size_t i = 0; i < found->count; i++) td_release(self->session, found->leaves[i].handle);
  free(found->leaves);
  td_free(self->about);
  free(self);
}

// ---- The server ----

td_status td_pjrt_status(td_session *session, td_pjrt_figures *figures) {
  td_server_report *report = NULL;
  TD_TRY(td_get_server_report(session, &report));
  *figures = (td_pjrt_figures){report->clients, report->live_bytes, report->memory_limit,
                               report->runs,    report->compiles,   report->cache_hits};
  td_free(report);
  return NULL;
}

void td_pjrt_expect_wait(int microseconds) {
  pjrt_reads_until = microseconds ? td_monotonic_seconds() + microseconds * 1e-6 : 0;
}
