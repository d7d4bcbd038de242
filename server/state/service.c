#include "server/state/service.h"

#include "server/arrays/eviction.h"
#include "server/base/machine.h"

static void start_arrays(td_service *service, size_t most_images) {
  td_arrays *arrays = &service->arrays;
  *arrays = (td_arrays){{td_evict}, &service->store, service->loop, service->places, .most_images = most_images};
  for (uint32_t i = 0; i < service->device_count; i++) {
    td_place *place = &service->places[i];
    place->number = i;
    place->arrays = arrays;
    place->memory->evictor = &arrays->evictor;
    if (!arrays->parking && place->memory == service->memories) arrays->parking = place->device;
  }
}

td_status td_service_start(td_service *service) {
  const td_options *options = service->options;
  if (!options->owner && uv_random(NULL, NULL, &service->id, sizeof service->id, 0, NULL) < 0) {
    return td_error(TD_UNAVAILABLE, "the system gives no random bytes");
  }
  uv_timer_init(service->loop, &service->memory_timer);
  uv_timer_init(service->loop, &service->sweep_timer);
  td_connection_limits limits = td_limit_connections(options->max_connections, options->compile_workers);
  service->most_strangers = limits.strangers;
  start_arrays(service, limits.images);
  TD_TRY(td_store_open(&service->store, service->loop, options));
  return td_residence_start(&service->residence, &service->memories[0], service->compiler,
                            &service->hardware[service->device_count - TD_HOST_DEVICES]);
}

void td_service_stop(td_service *service) {
  for (size_t i = 0; i < service->memory_count; i++) {
    while (td_memory_clear_litter(&service->memories[i])) continue;
  }
  td_residence_stop(&service->residence);
}

Td__Device *td_place_describe(td_service *service, uint32_t device) {
  Td__Device *described = TD_COPY(&service->scratch, Td__Device, &service->descriptions[device], 1);
  td_device *asked = service->places[device].device;
  td_status fault = asked->calls->check_health ? asked->calls->check_health(asked) : NULL;
  if (fault) described->fault = td_arena_printf(&service->scratch, "%s", td_status_message(fault));
  td_status_free(fault);
  return described;
}
