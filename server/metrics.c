#include "server/metrics.h"

#include "server/compile/compiler.h"
#include "server/state/client.h"

typedef struct page {
  td_arena *arena;
  td_text *text;
  const char *name;
} page;

static void begin(page *self, const char *name, const char *type, const char *help) {
  self->name = name;
  td_text_printf(self->arena, self->text, "# HELP tensord_%s %s\n# TYPE tensord_%s %s\n", name, help, name, type);
}

// Label values are the server's own words, and need no escaping.
static void sample(const page *self, const char *label, const char *label_value, uint64_t value) {
  td_text_printf(self->arena, self->text, "tensord_%s{%s=\"%s\"} %" PRIu64 "\n", self->name, label, label_value, value);
}

static void single(page *self, const char *name, const char *type, const char *help, uint64_t value) {
  begin(self, name, type, help);
  td_text_printf(self->arena, self->text, "tensord_%s %" PRIu64 "\n", name, value);
}

static void print_histogram(page *self, const char *name, const char *help, const td_histogram *histogram) {
  begin(self, name, "histogram", help);
  self->name = td_arena_printf(self->arena, "%s_bucket", name);
  uint64_t count = 0, bound = TD_HISTOGRAM_FIRST_BOUND_NS;
  for (size_t i = 0; i < TD_HISTOGRAM_BUCKETS; i++, bound *= 10) {
    count += histogram->buckets[i];
    sample(self, "le", i + 1 < TD_HISTOGRAM_BUCKETS ? td_arena_printf(self->arena, "%g", (double)bound / 1e9) : "+Inf",
           count);
  }
  td_text_printf(self->arena, self->text, "tensord_%s_sum %.6f\ntensord_%s_count %" PRIu64 "\n", name,
                 (double)histogram->sum_ns / 1e9, name, histogram->count);
}

static void print_memories(page *self, const td_service *service) {
  const td_memory *first = service->memories, *end = first + service->memory_count;
  begin(self, "memory_limit_bytes", "gauge", "The most that clients may make the server hold.");
  for (const td_memory *at = first; at < end; at++) sample(self, "memory", at->name, at->limit);
  begin(self, "memory_held_bytes", "gauge", "All that counts against the limit.");
  for (const td_memory *at = first; at < end; at++) sample(self, "memory", at->name, td_memory_held(at));
  begin(self, "memory_live_bytes", "gauge", "Held for arrays, queues, programs being compiled and runs.");
  for (const td_memory *at = first; at < end; at++) sample(self, "memory", at->name, at->used[TD_LIVE]);
  begin(self, "runs_waiting_for_memory", "gauge", "Runs that will fit once others have ended.");
  for (const td_memory *at = first; at < end; at++) {
    uint64_t count = 0;
    for (const td_memory_claim *claim = at->claims; claim; claim = claim->next) count++;
    sample(self, "memory", at->name, count);
  }
}

static void print_arrays(page *self, const td_service *service) {
  begin(self, "memory_idle_bytes", "gauge", "Held for arrays that can be moved out when the room is wanted.");
  for (size_t i = 0; i < service->memory_count; i++) {
    sample(self, "memory", service->memories[i].name, service->memories[i].idle);
  }
  begin(self, "moved_bytes_total", "counter", "Of arrays that have left a memory to make room, or have come to one.");
  for (td_move_kind kind = 0; kind < TD_MOVE_KIND_COUNT; kind++) {
    sample(self, "kind", td_move_kind_name(kind), service->arrays.moved_bytes[kind]);
  }
  const td_store *store = &service->store;
  single(self, "store_up", "gauge", "Whether published names are stored.", store->folder != NULL);
  single(self, "stored_bytes", "gauge", "Of the files in the data folder.", store->bytes);
  single(self, "damaged_files_total", "counter", "Stored files that were found to be unusable.", store->damaged_files);
}

static void print_devices(page *self, td_service *service) {
  begin(self, "device_up", "gauge", "Whether the device can work.");
  for (uint32_t i = 0; i < service->device_count; i++) {
    sample(self, "device", service->places[i].name, !td_place_describe(service, i)->fault[0]);
  }
  begin(self, "busy_clients", "gauge", "Clients that have a run on the device.");
  for (size_t i = 0; i < service->device_count; i++) {
    uint64_t count = 0;
    for (const td_client *client = service->clients; client; client = client->next)
      count += td_client_runs_on(client, (uint32_t)i);
    sample(self, "device", service->places[i].name, count);
  }
  single(self, "device_faults_total", "counter", "Times that a device has lost its memory.", service->counters.faults);
}

static void print_gpus(page *self, const td_service *service) {
  static const char *const libraries[] = {[TD_CUBLASLT] = "cublaslt",
                                          [TD_CUDNN] = "cudnn",
                                          [TD_CUBLAS] = "cublas",
                                          [TD_CUSOLVER] = "cusolver",
                                          [TD_CUFFT] = "cufft"};
  static const char *const calls[] = {[TD_LIBRARY_MADE] = "made",
                                      [TD_LIBRARY_MADE_SLOWLY] = "made_slowly",
                                      [TD_LIBRARY_DECLINED] = "declined",
                                      [TD_LIBRARY_FAILED] = "failed"};
  static const char *const launches[] = {[TD_GRAPH_HIT] = "hit",
                                         [TD_GRAPH_CAPTURED] = "captured",
                                         [TD_GRAPH_MISSED] = "missed",
                                         [TD_GRAPH_FAILED] = "failed"};
  // The GPUs come first.
  const td_place *first = service->places, *end = first;
  while (end->device->gpu_counts) end++;
  if (end == first) return;
  begin(self, "library_calls_total", "counter",
        "Steps meant for a library. If declined or failed, a slower kernel ran.");
  for (const td_place *gpu = first; gpu < end; gpu++) {
    for (size_t i = 0; i < TD_COUNT(libraries); i++) {
      for (size_t j = 0; j < TD_COUNT(calls); j++) {
        td_text_printf(self->arena, self->text, "tensord_%s{device=\"%s\",library=\"%s\",outcome=\"%s\"} %" PRIu64 "\n",
                       self->name, gpu->name, libraries[i], calls[j], gpu->device->gpu_counts->library_calls[i][j]);
      }
    }
  }
  begin(self, "graph_launches_total", "counter",
        "Steps that could be one graph. If missed or failed, they went one by one.");
  for (const td_place *gpu = first; gpu < end; gpu++) {
    for (size_t i = 0; i < TD_COUNT(launches); i++) {
      td_text_printf(self->arena, self->text, "tensord_%s{device=\"%s\",outcome=\"%s\"} %" PRIu64 "\n", self->name,
                     gpu->name, launches[i], gpu->device->gpu_counts->graph_launches[i]);
    }
  }
  begin(self, "communicator_bytes", "gauge", "What NCCL holds of a GPU's memory, for all users.");
  for (const td_place *gpu = first; gpu < end; gpu++) {
    td_text_printf(self->arena, self->text, "tensord_%s{device=\"%s\"} %" PRIu64 "\n", self->name, gpu->name,
                   gpu->device->gpu_counts->communicator_bytes);
  }
}

void td_metrics_print(td_service *service, td_text *text) {
  page self = {&service->scratch, text};
  const td_counters *counters = &service->counters;
  td_compiler_counts cache = td_compiler_count(service->compiler);
  size_t resident = 0;
  uv_resident_set_memory(&resident);
  begin(&self, "build_info", "gauge", "The server's version.");
  sample(&self, "version", TD_VERSION, 1);
  single(&self, "uptime_seconds", "gauge", "Since the start.", (uv_hrtime() - service->start_time) / 1000000000);
  single(&self, "resident_memory_bytes", "gauge", "Of the server's process, without its workers.", resident);
  single(&self, "clients", "gauge", "Open connections.", service->open_clients);
  single(&self, "users", "gauge", "Users who are connected or hold memory.", HASH_COUNT(service->users));
  single(&self, "connections_total", "counter", "Connections accepted.", counters->connections);
  single(&self, "received_bytes_total", "counter", "Of arrays and programs.", counters->bytes_in);
  single(&self, "sent_bytes_total", "counter", "Of arrays.", counters->bytes_out);
  single(&self, "cache_hits_total", "counter", "Compile requests that needed no compile.", cache.cache_hits);
  single(&self, "cache_entries", "gauge", "Executables cached in memory.", cache.cache_entries);
  single(&self, "cache_bytes", "gauge", "Of the executables cached in memory.", cache.cache_bytes);
  print_memories(&self, service);
  print_arrays(&self, service);
  print_devices(&self, service);
  print_gpus(&self, service);
  begin(&self, "failures_total", "counter", "Failed requests, without those that only passed a failure on.");
  for (td_code code = TD_CANCELLED; code <= TD_UNAUTHENTICATED; code++) {
    sample(&self, "code", td_code_name(code), counters->failures[code]);
  }
  print_histogram(&self, "run_duration_seconds", "From a run's turn on its stream to its end.", &counters->runs);
  print_histogram(&self, "compile_duration_seconds", "Of compiles that no cache answered.", &counters->compiles);
}

bool td_service_is_healthy(td_service *service, td_text *text) {
  if (service->is_draining) td_text_printf(&service->scratch, text, "the server is stopping\n");
  if (service->are_tokens_unreadable) td_text_printf(&service->scratch, text, "the tokens cannot be read\n");
  for (uint32_t i = 0; i < service->device_count; i++) {
    if (!td_place_describe(service, i)->fault[0]) continue;
    td_text_printf(&service->scratch, text, "the device %s cannot work\n", service->places[i].name);
  }
  if (text->count) return false;
  td_text_printf(&service->scratch, text, "ok\n");
  return true;
}
