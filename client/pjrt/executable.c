#include "client/pjrt/executable.h"

#include <stdlib.h>

#include "client/pjrt/calls.h"
#include "core/base/nibbles.h"

static void delete_executable(pjrt_executable *executable) {
  pjrt_client *client = executable->client;
  td_handle handle = atomic_exchange(&executable->handle, 0);
  if (!pjrt_is_inherited(client)) td_release(client->session, handle);
}

void pjrt_executable_release(pjrt_executable *executable) {
  if (--executable->references) return;
  delete_executable(executable);
  td_free(executable->info);
  td_arena_free(&executable->arena);
  pjrt_client_release(executable->client);
  free(executable);
}

td_status pjrt_executable_destroy(pjrt_object_args *args) {
  if (args->self) pjrt_executable_release(args->self);
  return NULL;
}

td_status pjrt_executable_share(pjrt_pointer_args *args) {
  ((pjrt_executable *)args->self)->references++;
  args->out = args->self;
  return NULL;
}

td_status pjrt_executable_delete(pjrt_object_args *args) {
  delete_executable(args->self);
  return NULL;
}

td_status pjrt_executable_is_deleted(pjrt_bool_args *args) {
  args->out = !((pjrt_executable *)args->self)->handle;
  return NULL;
}

td_status pjrt_executable_name(pjrt_text_args *args) {
  args->out = pjrt_text_of(((pjrt_executable *)args->self)->name);
  return NULL;
}

// ---- How it was compiled ----

td_status pjrt_executable_replicas(pjrt_size_args *args) {
  args->out = ((pjrt_executable *)args->self)->assignment.replicas;
  return NULL;
}

td_status pjrt_executable_partitions(pjrt_size_args *args) {
  args->out = ((pjrt_executable *)args->self)->assignment.partitions;
  return NULL;
}

td_status pjrt_executable_devices(pjrt_list_args *args) {
  const pjrt_assignment *assignment = &((pjrt_executable *)args->self)->assignment;
  args->out = (pjrt_list){assignment->local, assignment->local_count};
  return NULL;
}

td_status pjrt_executable_logical_ids(pjrt_list_args *args) {
  const pjrt_assignment *assignment = &((pjrt_executable *)args->self)->assignment;
  args->out = (pjrt_list){assignment->logical_ids, assignment->local_count};
  return NULL;
}

static td_status lend(td_bytes bytes, pjrt_owned_args *args) {
  args->out = (pjrt_list){bytes.data, bytes.size};
  args->owner = pjrt_no_owner();
  return NULL;
}

td_status pjrt_executable_assignment(pjrt_owned_args *args) {
  return lend(((pjrt_executable *)args->self)->assignment.bytes, args);
}

td_status pjrt_executable_options(pjrt_owned_args *args) {
  return lend(((pjrt_executable *)args->self)->options, args);
}

// ---- Parameters and results ----

td_status pjrt_executable_result_count(pjrt_size_args *args) {
  args->out = ((pjrt_executable *)args->self)->result_count;
  return NULL;
}

td_status pjrt_executable_result_types(pjrt_list_args *args) {
  const pjrt_executable *executable = args->self;
  args->out = (pjrt_list){executable->result_types, executable->result_count};
  return NULL;
}

td_status pjrt_executable_result_dims(pjrt_rows_args *args) {
  const pjrt_executable *executable = args->self;
  args->count = executable->result_count;
  args->items = executable->result_dims;
  args->lengths = executable->result_ranks;
  return NULL;
}

static td_status list_memories(size_t count, const pjrt_memories *memories, pjrt_rows_args *args) {
  args->count = count;
  args->items = memories->names;
  args->lengths = memories->name_sizes;
  return NULL;
}

td_status pjrt_executable_result_memories(pjrt_rows_args *args) {
  const pjrt_executable *executable = args->self;
  return list_memories(executable->result_count, &executable->result_memories, args);
}

td_status pjrt_executable_parameter_memories(pjrt_rows_args *args) {
  const pjrt_executable *executable = args->self;
  return list_memories(executable->info->parameter_count, &executable->parameter_memories, args);
}

// ---- What it costs ----

td_status pjrt_executable_costs(pjrt_counted_args *args) {
  const pjrt_executable *executable = args->self;
  args->count = TD_COUNT(executable->costs);
  args->items = executable->costs;
  return NULL;
}

// The code is the server's, shared between clients, and charged to none of them.
td_status pjrt_executable_code_bytes(pjrt_size_args *args) {
  args->out = 0;
  return NULL;
}

td_status pjrt_executable_memory(pjrt_compiled_memory_args *args) {
  const pjrt_executable *executable = args->executable;
  const td_program_info *info = executable->info;
  pjrt_program_memory device = {.temp = (int64_t)info->temp_bytes}, host = {0};
  for (size_t i = 0; i < info->parameter_count; i++) {
    pjrt_program_memory *memory = executable->parameter_memories.kinds[i] == PJRT_DEVICE_MEMORY ? &device : &host;
    int64_t bytes = (int64_t)td_shape_device_bytes(&info->parameters[i]);
    memory->arguments += bytes;
    if (executable->is_donated[i]) memory->aliased += bytes;
  }
  for (size_t i = 0; i < executable->result_count; i++) {
    pjrt_program_memory *memory = executable->result_memories.kinds[i] == PJRT_DEVICE_MEMORY ? &device : &host;
    memory->results += (int64_t)td_shape_device_bytes(executable->results[i]);
  }
  memset(&args->device, 0, args->head.size - offsetof(pjrt_compiled_memory_args, device));
  args->device = device;
  if (PJRT_HAS(args, host)) args->host = host;
  // While it runs, the device has the arrays of the host too.
  int64_t fetched = host.arguments + host.results - host.aliased;
  if (PJRT_HAS(args, peak)) args->peak = device.arguments + device.results - device.aliased + device.temp + fetched;
  return NULL;
}
