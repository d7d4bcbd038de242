#include "server/places.h"

#include <limits.h>
#include <string.h>

#include "devices/child/child.h"
#include "devices/cpu/cpu.h"
#include "devices/executor/executor.h"
#include "devices/interpreter/interpreter.h"
#include "server/base/loop.h"
#include "server/base/machine.h"
#include "server/state/job.h"
#include "server/state/loss.h"
#include "server/state/request.h"

// Whose a device is, and which.
typedef struct holder {
  td_user *guest;   // NULL for the server's own user.
  uint32_t number;  // TD_NO_DEVICE while the server is still opening it.
} holder;

static holder holder_of(const td_service *service, const td_device *device) {
  for (uint32_t i = 0; i < service->device_count; i++) {
    if (service->places[i].device == device) return (holder){NULL, i};
    for (td_user *user = service->users; user; user = user->hh.next) {
      if (user->places[i].device == device) return (holder){user, i};
    }
  }
  return (holder){NULL, TD_NO_DEVICE};
}

static void on_notice(void *context, td_device *device, const char *words) {
  static td_log_budget own_budget;
  const td_service *service = context;
  holder whose = holder_of(service, device);
  td_log_budget *budget = whose.guest ? &whose.guest->executors[whose.number].log_budget : &own_budget;
  const char *user = whose.guest ? whose.guest->name.text : NULL;
  if (!td_log_spend(budget)) return;
  td_log_suppressed(budget, user, "slow-device");
  TD_LOG(TD_WARNING, "slow-device",
         TD_LOG_TEXT("device", whose.number == TD_NO_DEVICE ? device->kind : service->places[whose.number].name),
         TD_LOG_TEXT("user", user), TD_LOG_TEXT("message", words));
}

static void on_fault(void *context, td_device *device, td_status cause) {
  td_service *service = context;
  holder whose = holder_of(service, device);
  service->has_chores = true;
  service->counters.faults++;
  if (!whose.guest || td_log_spend(&whose.guest->log_budgets[TD_TOPIC_FAULTS])) {
    TD_LOG(TD_ERROR, "fault", TD_LOG_TEXT("device", service->places[whose.number].name),
           TD_LOG_TEXT("user", whose.guest ? whose.guest->name.text : NULL), TD_LOG_STATUS(cause));
  }
  td_jobs_lose_device(service, device, cause);
  td_service_lose_buffers(service, device, cause);
}

static void share(void *context, td_share *command) {
  td_job_share(context, command);
}

static void broadcast(void *context, const td_gang *gang, td_bytes bytes) {
  td_job_broadcast(context, gang, bytes);
}

// The CPU's jobs look again each time, so they work once the address is there.
static void offer_network_to_gpus(td_arena *arena, const td_job_network *network, td_device_options *options) {
  td_job_interface found;
  td_status missing = td_job_network_find(network, &found);
  if (missing && network->text) TD_LOG(TD_WARNING, "job", TD_LOG_STATUS(missing));
  td_status_free(missing);
  if (missing || found.address.any.sa_family != AF_INET) return;
  // The address may have a label, such as eth0:1.
  options->network = td_arena_printf(arena, "%.*s", (int)strcspn(found.interface, ":"), found.interface);
  options->address = td_arena_printf(arena, "%s", td_endpoint_host(&found.address).text);
  options->share = share;
  options->broadcast = broadcast;
}

static td_status on_member(void *context, td_device *device, td_link_message message, const char *body) {
  return td_jobs_hear(context, device, message, body);
}

static void on_full(void *context, td_device *device) {
  td_service *service = context;
  uint32_t number = holder_of(service, device).number;
  if (number != TD_NO_DEVICE) td_hardware_make_room(&service->hardware[number], device);
}

static void on_communicators(void *context, td_device *device, int64_t added_bytes) {
  td_service *service = context;
  holder whose = holder_of(service, device);
  if (whose.guest) whose.guest->places[whose.number].memory->stranded += (uint64_t)added_bytes;
  for (uint32_t i = 0; i < service->device_count; i++) td_hardware_count_overhead(&service->hardware[i]);
}

static td_hardware *add_place(td_service *service, td_place place, td_remote_options for_guests,
                              const char *description) {
  uint32_t id = service->device_count++;
  service->places[id] = place;
  Td__Device *added = &service->descriptions[id];
  td__device__init(added);
  added->id = id;
  added->kind = (char *)place.device->kind;
  added->ordinal = for_guests.ordinal;
  added->description = (char *)description;
  added->memory_limit = place.memory->limit;
  uint32_t threads = for_guests.gpu_counts ? 0 : (uint32_t)for_guests.device.threads;
  td_hardware_init(&service->hardware[id], &service->places[id], threads, for_guests);
  return &service->hardware[id];
}

#ifdef TD_HAS_CUDA
static size_t find_gpus(td_arena *arena, const td_device_options *options, td_cuda_gpu *gpus) {
  char path[PATH_MAX];
  gpus[0] = (td_cuda_gpu){
      .refusal = td_uv_status(uv_exepath(path, &(size_t){sizeof path}), TD_UNAVAILABLE, "cannot find its worker")};
  if (gpus[0].refusal) return 1;
  const char *worker = td_arena_printf(arena, "%.*s/tensord-cuda", (int)(strrchr(path, '/') - path), path);
  return td_cuda_devices_create(options, worker, gpus);
}
#else
static size_t find_gpus(td_arena *arena, const td_device_options *options, td_cuda_gpu *gpus) {
  (void)arena;
  (void)options;
  gpus[0] = (td_cuda_gpu){.refusal = td_error(TD_UNAVAILABLE, "this tensord was built without the CUDA toolkit")};
  return 1;
}
#endif

// A program runs on every GPU of its compute capability, so it must avoid what has failed on any of them.
static td_target target_for(const td_cuda_card *card, const td_cuda_gpu *gpus, size_t count) {
  static const uint8_t tensor_types[TD_PROBE_COUNT] = {[TD_PROBE_F16] = TD_TENSOR_F16,
                                                       [TD_PROBE_BF16] = TD_TENSOR_BF16,
                                                       [TD_PROBE_TF32] = TD_TENSOR_TF32,
                                                       [TD_PROBE_S8] = TD_TENSOR_S8};
  uint32_t failed = 0;
  for (const td_cuda_gpu *gpu = gpus; gpu < gpus + count; gpu++) {
    if (gpu->device && gpu->card.compute_capability == card->compute_capability)
      failed |= td_cuda_failed_probes(&gpu->card);
  }
  td_gpu_properties properties = {card->compute_capability, card->multiprocessors, card->block_shared_bytes,
                                  card->multiprocessor_shared_bytes, card->l2_bytes};
  for (size_t i = 0; i < TD_PROBE_COUNT; i++) properties.faulty_tensor_types |= failed >> i & 1 ? tensor_types[i] : 0;
  properties.has_faulty_halves = failed >> TD_PROBE_HALVES & 1;
  return td_describe_gpu(properties);
}

static void log_failed_probes(td_arena *arena, const char *name, const td_cuda_card *card) {
  if (card->sharing_failure[0]) {
    const char *words = td_arena_printf(arena, "each user gets a copy of a shared value: %s", card->sharing_failure);
    TD_LOG(TD_WARNING, "slow-device", TD_LOG_TEXT("device", name), TD_LOG_TEXT("message", words));
  }
  for (td_cuda_probe probe = 0; probe < TD_PROBE_COUNT; probe++) {
    if (!card->probe_failures[probe][0]) continue;
    const char *words = td_arena_printf(arena, "the %s failed their check, so our kernels do not use them: %s",
                                        td_cuda_probe_name(probe), card->probe_failures[probe]);
    TD_LOG(TD_WARNING, "slow-device", TD_LOG_TEXT("device", name), TD_LOG_TEXT("message", words));
  }
}

static void open_gpus(td_service *service, td_arena *arena, const td_device_options *options, uint64_t limit) {
  td_cuda_gpu *gpus = TD_NEW(arena, td_cuda_gpu, TD_MAX_GPUS);
  size_t count = find_gpus(arena, options, gpus);
  for (uint32_t i = 0; i < count; i++) {
    const td_cuda_gpu *gpu = &gpus[i];
    const char *name = td_arena_printf(arena, "cuda:%u", i);
    if (gpu->refusal) {
      service->gpu_refusals[i] = td_arena_printf(arena, "%s", td_status_message(gpu->refusal));
      td_status_free(gpu->refusal);
      TD_LOG(TD_INFO, "no-gpu", TD_LOG_TEXT("device", name), TD_LOG_TEXT("message", service->gpu_refusals[i]));
      continue;
    }
    const td_cuda_card *card = &gpu->card;
    td_memory *memory = &service->memories[service->memory_count++];
    *memory = (td_memory){.limit = TD_MIN(card->memory_limit, limit), .name = name};
    td_target target = target_for(card, gpus, count);
    td_hardware *hardware =
        add_place(service, (td_place){gpu->device, memory, name, TD_COPY(arena, td_target, &target, 1)},
                  gpu->guest_options, card->description);
    hardware->context_bytes = card->context_bytes;
    hardware->unlimited_bytes = card->memory_limit - memory->limit;
    TD_LOG(TD_INFO, "gpu", TD_LOG_TEXT("device", name), TD_LOG_TEXT("description", card->description),
           TD_LOG_COUNT("memory_limit", memory->limit));
    log_failed_probes(arena, name, card);
  }
}

static td_remote_options for_guests(td_arena *arena, const td_device_options *options, const char *kind,
                                    bool has_jobs) {
  td_mapping_shares shares = td_share_mappings();
  char *arguments[TD_EXECUTOR_ARGUMENT_COUNT + 1] = {"tensord",
                                                     TD_EXECUTOR_FLAG,
                                                     (char *)kind,
                                                     td_arena_printf(arena, "%zu", options->threads),
                                                     td_arena_printf(arena, "%" PRIu64, shares.for_arrays),
                                                     td_arena_printf(arena, "%" PRIu64, shares.for_malloc),
                                                     has_jobs ? "1" : "0"};
  return (td_remote_options){*options, kind, kind, TD_OWN_PROGRAM,
                             TD_COPY(arena, char *, arguments, TD_COUNT(arguments))};
}

td_status td_places_open(td_service *service, td_arena *arena, td_completions *completions, const td_options *options,
                         const td_target *cpu) {
  static const td_target interpreter = {TD_TARGET_INTERPRETER};
  td_memory *host = &service->memories[service->memory_count++];
  *host = (td_memory){.limit = options->memory_limit, .name = "host"};
  td_device_options shared = {completions, options->threads, host->limit / TD_POOLED_SHARE,
                              on_fault,    on_notice,        on_full,
                              service,     service->loop};
  shared.on_communicators = on_communicators;
  shared.on_member = on_member;
  service->completions = completions;
  offer_network_to_gpus(arena, &options->job_network, &shared);
  open_gpus(service, arena, &shared, options->gpu_memory_limit);
  td_device *device = NULL;
  TD_TRY(td_cpu_device_create(&shared, &device));
  add_place(service, (td_place){device, host, device->kind, cpu},
            for_guests(arena, &shared, device->kind, options->job_network.text), cpu->processor);
  TD_TRY(td_interpreter_device_create(&shared, &device));
  add_place(service, (td_place){device, host, device->kind, &interpreter},
            for_guests(arena, &shared, device->kind, false), "reference evaluator");
  return NULL;
}
