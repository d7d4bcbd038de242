#include "client/pjrt/device.h"

#include "client/pjrt/calls.h"

// ---- Memories ----

const char *const pjrt_kind_names[] = {"device", "pinned_host", "unpinned_host"};

static void *get_attachment(pjrt_memory *memory, const void *key) {
  return pjrt_client_attached(memory->device->client, memory, key);
}

static void set_attachment(pjrt_memory *memory, const void *key, void *data, void (*destroy)(void *data)) {
  pjrt_client_attach(memory->device->client, memory, key, data, destroy);
}

static const pjrt_memory_calls memory_calls = {
    {sizeof memory_calls}, sizeof(const pjrt_memory_calls *), get_attachment, set_attachment};

td_status pjrt_memory_id(pjrt_int_args *args) {
  const pjrt_memory *memory = args->self;
  args->out = memory->device->id * PJRT_MEMORY_KINDS + (int)memory->kind;
  return NULL;
}

td_status pjrt_memory_kind_id(pjrt_int_args *args) {
  args->out = (int)((pjrt_memory *)args->self)->kind;
  return NULL;
}

td_status pjrt_memory_kind(pjrt_text_args *args) {
  args->out = pjrt_text_of(pjrt_kind_names[((pjrt_memory *)args->self)->kind]);
  return NULL;
}

td_status pjrt_memory_name(pjrt_text_args *args) {
  args->out = pjrt_text_of(((pjrt_memory *)args->self)->device->name);
  return NULL;
}

td_status pjrt_memory_devices(pjrt_list_args *args) {
  args->out = (pjrt_list){&((pjrt_memory *)args->self)->device, 1};
  return NULL;
}

// ---- Devices ----

pjrt_device *pjrt_device_new(pjrt_client *client, int process, const td_device_description *described) {
  td_arena *arena = &client->arena;
  int id = (int)client->all_device_count++;
  pjrt_device *device = client->all_devices[id] = TD_NEW(arena, pjrt_device, 1);
  *device = (pjrt_device){
      .client = client,
      .id = id,
      .process = process,
      .local_id = -1,
      .described = described,
      .name = td_arena_printf(arena, "tensord:%d", id),
      .text = td_arena_printf(arena, "TensordDevice(id=%d, kind=%s:%u)", id, described->kind, described->ordinal),
      .attribute = {{sizeof(pjrt_named_value)},
                    pjrt_text_of("description"),
                    PJRT_STRING,
                    .string = described->description,
                    strlen(described->description)},
      .host_work = PTHREAD_COND_INITIALIZER};
  return device;
}

void pjrt_local_device_new(pjrt_client *client, uint32_t number) {
  size_t count = 0;
  const td_device_description *listed = td_list_devices(client->session, &count);
  uint32_t host = number;
  for (uint32_t i = 0; i < count && strcmp(listed[host].kind, "cpu") != 0; i++) {
    if (strcmp(listed[i].kind, "cpu") == 0) host = i;
  }
  pjrt_device *device = pjrt_device_new(client, client->process, &listed[number]);
  device->number = number;
  device->local_id = (int)client->device_count;
  for (pjrt_kind kind = 0; kind < PJRT_MEMORY_KINDS; kind++) {
    device->memories[kind] = (pjrt_memory){&memory_calls, device, kind, kind == PJRT_DEVICE_MEMORY ? number : host};
    client->memories[client->device_count * PJRT_MEMORY_KINDS + kind] = &device->memories[kind];
  }
  client->devices[client->device_count++] = device;
}

td_status pjrt_device_id(pjrt_int_args *args) {
  args->out = ((pjrt_device *)args->self)->id;
  return NULL;
}

td_status pjrt_device_local_id(pjrt_int_args *args) {
  args->out = ((pjrt_device *)args->self)->local_id;
  return NULL;
}

td_status pjrt_device_process(pjrt_int_args *args) {
  args->out = ((pjrt_device *)args->self)->process;
  return NULL;
}

td_status pjrt_device_is_local(pjrt_bool_args *args) {
  args->out = ((pjrt_device *)args->self)->local_id >= 0;
  return NULL;
}

td_status pjrt_device_kind(pjrt_text_args *args) {
  args->out = pjrt_text_of(((pjrt_device *)args->self)->described->kind);
  return NULL;
}

td_status pjrt_device_name(pjrt_text_args *args) {
  args->out = pjrt_text_of(((pjrt_device *)args->self)->name);
  return NULL;
}

td_status pjrt_device_text(pjrt_text_args *args) {
  args->out = pjrt_text_of(((pjrt_device *)args->self)->text);
  return NULL;
}

td_status pjrt_device_description(pjrt_pointer_args *args) {
  args->out = args->self;
  return NULL;
}

td_status pjrt_description_attributes(pjrt_counted_args *args) {
  args->count = 1;
  args->items = &((pjrt_device *)args->self)->attribute;
  return NULL;
}

td_status pjrt_device_attributes(pjrt_owned_args *args) {
  args->out = (pjrt_list){&((pjrt_device *)args->self)->attribute, 1};
  args->owner = pjrt_no_owner();
  return NULL;
}

td_status pjrt_device_memories(pjrt_list_args *args) {
  const pjrt_device *device = args->self;
  args->out = (pjrt_list){NULL, 0};
  if (device->local_id < 0) return NULL;
  args->out = (pjrt_list){&device->client->memories[(size_t)device->local_id * PJRT_MEMORY_KINDS], PJRT_MEMORY_KINDS};
  return NULL;
}

td_status pjrt_check_local(const pjrt_device *device) {
  if (device->local_id >= 0) return NULL;
  return td_invalid("%s belongs to process %d, and a process can use only its own devices: see jax.local_devices()",
                    device->name, device->process);
}

td_status pjrt_device_memory(pjrt_pointer_args *args) {
  TD_TRY(pjrt_check_local(args->self));
  args->out = &((pjrt_device *)args->self)->memories[PJRT_DEVICE_MEMORY];
  return NULL;
}

td_status pjrt_device_memory_stats(pjrt_memory_stats_args *args) {
  pjrt_device *device = args->device;
  TD_TRY(pjrt_check_process(device->client));
  TD_TRY(pjrt_check_local(device));
  size_t start = offsetof(pjrt_memory_stats_args, others);
  memset(args->others, 0, TD_MIN(args->head.size, sizeof *args) - start);
  pthread_mutex_lock(&device->client->lock);
  pjrt_usage_report(&device->usage, (int64_t)device->described->memory_limit, args);
  pthread_mutex_unlock(&device->client->lock);
  return NULL;
}

td_status pjrt_device_clear_stats(pjrt_object_args *args) {
  pjrt_device *device = args->self;
  TD_TRY(pjrt_check_process(device->client));
  pthread_mutex_lock(&device->client->lock);
  pjrt_usage_reset(&device->usage);
  pthread_mutex_unlock(&device->client->lock);
  return NULL;
}
