#include "client/pjrt/job.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "client/pjrt/calls.h"
#include "client/pjrt/device.h"
#include "client/pjrt/error.h"
#include "client/pjrt/visible.h"
#include "client/session/call.h"
#include "core/base/message.h"
#include "proto/pjrt.pb-c.h"

// How long the other processes may take to connect to their servers.
enum { JOIN_TIMEOUT_MS = 120000, MOST_REFUSAL_BYTES = 1000 };

const pjrt_named_value *pjrt_find_option(const pjrt_create_args *args, const char *name, unsigned type) {
  const pjrt_named_value *options = args->options.items;
  for (size_t i = 0; i < args->options.count; i++) {
    pjrt_text found = options[i].name;
    if (options[i].type != type || found.size != strlen(name)) continue;
    if (memcmp(found.bytes, name, found.size) == 0) return &options[i];
  }
  return NULL;
}

static int integer_option(const pjrt_create_args *args, const char *name, int otherwise) {
  const pjrt_named_value *option = pjrt_find_option(args, name, PJRT_INT64);
  return option ? (int)option->integer : otherwise;
}

// ---- JAX's store ----

typedef struct meeting {
  pjrt_client *client;
  const pjrt_store *store;
  unsigned round;  // A process may make one client after another, and a key can be set only once.
  int process_count;
  Td__JobProcess **processes;
} meeting;

static pjrt_text key_of(const meeting *self, const char *topic, int process) {
  return pjrt_text_of(td_arena_printf(&self->client->arena, "tensord/%u/%s/%d", self->round, topic, process));
}

static td_status put(const meeting *self, const char *topic, td_bytes bytes) {
  pjrt_error_maker maker = pjrt_make_error;
  pjrt_put_args args = {{sizeof args},
                        key_of(self, topic, self->client->process),
                        {bytes.data, bytes.size},
                        &maker,
                        self->store->put_user};
  return pjrt_status_from(self->store->put(&args));
}

static td_status get(const meeting *self, const char *topic, int process, td_bytes *bytes) {
  pjrt_error_maker maker = pjrt_make_error;
  pjrt_get_args args = {{sizeof args}, key_of(self, topic, process), JOIN_TIMEOUT_MS, &maker, self->store->get_user};
  TD_TRY(td_status_prefix(pjrt_status_from(self->store->get(&args)), "cannot hear from process %d", process));
  *bytes = (td_bytes){TD_COPY(&self->client->arena, char, args.value.bytes, args.value.size), args.value.size};
  args.free((char *)args.value.bytes);
  return NULL;
}

// ---- Meeting the other processes ----

static td_status agree_on_secret(const meeting *self, td_job_secret *secret) {
  td_bytes bytes = {secret, sizeof *secret};
  if (self->client->process == 0) {
    if (getentropy(secret, sizeof *secret)) return td_error(TD_UNAVAILABLE, "no random bytes: %s", strerror(errno));
    return put(self, "secret", bytes);
  }
  TD_TRY(get(self, "secret", 0, &bytes));
  TD_REQUIRE(bytes.size == sizeof *secret, "process 0 has another release of tensord");
  memcpy(secret, bytes.data, sizeof *secret);
  return NULL;
}

static void describe_devices(pjrt_client *client, pjrt_device_numbers chosen, Td__JobProcess *own) {
  const td_device_description *listed = td_list_devices(client->session, &(size_t){0});
  own->devices = TD_NEW(&client->arena, Td__JobProcess__Device *, chosen.count);
  for (; own->n_devices < chosen.count; own->n_devices++) {
    const td_device_description *described = &listed[chosen.items[own->n_devices]];
    Td__JobProcess__Device *device = td_message_new(&client->arena, &td__job_process__device__descriptor);
    device->kind = (char *)described->kind;
    device->ordinal = described->ordinal;
    device->description = (char *)described->description;
    device->number = chosen.items[own->n_devices];
    own->devices[own->n_devices] = device;
  }
}

static td_status announce(const meeting *self, pjrt_device_numbers chosen) {
  pjrt_client *client = self->client;
  Td__JobProcess *own = self->processes[client->process] = td_message_new(&client->arena, &td__job_process__descriptor);
  td_member_address *address = TD_NEW(&client->arena, td_member_address, 1);
  char *words = td_arena_alloc(&client->arena, 1, MOST_REFUSAL_BYTES);
  describe_devices(client, chosen, own);
  td_job_secret secret;
  TD_TRY(agree_on_secret(self, &secret));
  td_status refusal =
      td_open_job(client->session, &secret, (uint32_t)client->process, (uint32_t)self->process_count, address);
  own->address = (ProtobufCBinaryData){address->size, address->bytes};
  own->refusal_code = td_status_code(refusal);
  if (refusal) td_shorten(td_status_message(refusal), own->refusal = words, MOST_REFUSAL_BYTES);
  td_status_free(refusal);
  return put(self, "process", td_message_pack(&client->arena, &own->base));
}

static td_status learn_of(const meeting *self, int process) {
  td_bytes bytes = {0};
  ProtobufCMessage *message = NULL;
  TD_TRY(get(self, "process", process, &bytes));
  TD_TRY(td_message_unpack(&self->client->arena, &td__job_process__descriptor, bytes, &message));
  self->processes[process] = (Td__JobProcess *)message;
  return NULL;
}

static td_status join(const meeting *self) {
  td_member_address *addresses = TD_NEW(&self->client->arena, td_member_address, (size_t)self->process_count);
  for (int i = 0; i < self->process_count; i++) {
    const Td__JobProcess *other = self->processes[i];
    td_code code = other->refusal_code <= TD_UNAUTHENTICATED ? (td_code)other->refusal_code : TD_UNKNOWN;
    if (code) return td_error(code, "the server of process %d says: %s", i, other->refusal);
    addresses[i].size = (uint32_t)TD_MIN(other->address.len, sizeof addresses[i].bytes);
    if (addresses[i].size) memcpy(addresses[i].bytes, other->address.data, addresses[i].size);
  }
  return td_join_job(self->client->session, addresses, (size_t)self->process_count, NULL);
}

// Processes that cannot join can still each compute alone, so that is an error only once they try more.
static td_status meet(const meeting *self, pjrt_device_numbers chosen) {
  TD_TRY(announce(self, chosen));
  for (int process = 0; process < self->process_count; process++) {
    if (process != self->client->process) TD_TRY(learn_of(self, process));
  }
  self->client->job_refusal = td_status_prefix(join(self), "the processes cannot compute together");
  return NULL;
}

// ---- The devices ----

static void add_others(pjrt_client *client, int process, const Td__JobProcess *other) {
  td_device_description *described = TD_NEW(&client->arena, td_device_description, other->n_devices);
  for (size_t i = 0; i < other->n_devices; i++) {
    const Td__JobProcess__Device *device = other->devices[i];
    described[i] = (td_device_description){device->kind, device->ordinal, device->description};
    pjrt_device_new(client, process, &described[i])->number = device->number;
  }
}

td_status pjrt_find_devices(pjrt_client *client, const pjrt_create_args *args) {
  static atomic_uint rounds;
  td_arena *arena = &client->arena;
  int processes = integer_option(args, "num_nodes", 1);
  client->process = integer_option(args, "node_id", 0);
  if (client->process < 0 || client->process >= processes || (processes > 1 && !args->store.get)) {
    return td_invalid("process %d of %d cannot join a job", client->process, processes);
  }
  pjrt_device_numbers chosen = {0};
  TD_TRY(pjrt_choose_devices(client, &chosen));
  Td__JobProcess **all = TD_NEW(arena, Td__JobProcess *, (size_t)processes);
  if (processes > 1) TD_TRY(meet(&(meeting){client, &args->store, rounds++, processes, all}, chosen));
  size_t total = 0;
  for (int process = 0; process < processes; process++) total += all[process] ? all[process]->n_devices : chosen.count;
  client->all_devices = TD_NEW(arena, pjrt_device *, total);
  client->devices = TD_NEW(arena, pjrt_device *, chosen.count);
  client->memories = TD_NEW(arena, pjrt_memory *, chosen.count * PJRT_MEMORY_KINDS);
  for (int process = 0; process < processes; process++) {
    if (process != client->process) add_others(client, process, all[process]);
    for (size_t i = 0; process == client->process && i < chosen.count; i++)
      pjrt_local_device_new(client, chosen.items[i]);
  }
  return NULL;
}

// ---- Launches ----

static uint64_t mix_shape(uint64_t hash, const td_shape *shape) {
  if (shape->rank) hash = XXH3_64bits_withSeed(shape->dims, shape->rank * sizeof *shape->dims, hash);
  for (size_t i = 0; i < shape->tuple_size; i++) hash = mix_shape(hash, &shape->elements[i]);
  return XXH3_64bits_withSeed(&shape->type, sizeof shape->type, hash);
}

// JAX's own launch ids also count the runs without exchanges, which one process may make alone. The program's bytes
// would not do either, as they hold the paths and lines of its callers.
uint64_t pjrt_program_launch(const char *name, const td_program_info *info) {
  if (!info->has_exchanges) return 0;
  uint64_t hash = mix_shape(XXH3_64bits(name, strlen(name)), &info->result);
  for (size_t i = 0; i < info->parameter_count; i++) hash = mix_shape(hash, &info->parameters[i]);
  return (uint32_t)hash + UINT64_C(1);
}
