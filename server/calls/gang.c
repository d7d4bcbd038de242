#include "server/calls/gang.h"

#include <stdlib.h>

#include "core/wire/rows.h"
#include "server/state/job.h"

td_status td_gang_create(td_execution *first, const Td__Execute *call) {
  td_request *request = &first->turn.request;
  size_t rows = td_execute_row_count(call), ranks = call->n_devices;
  if (rows > request->client->device_count) {
    return td_invalid("a run cannot have %zu devices, as this client has only %u of all kinds", rows,
                      request->client->device_count);
  }
  size_t own_bytes = sizeof(td_gang_run) + rows * sizeof(td_execution *);
  size_t bytes = own_bytes + td_gang_bytes(ranks);
  td_gang_run *gang = calloc(1, bytes);
  if (!gang) return td_out_of_memory();
  td_request_charge(request, bytes);
  gang->description = (td_gang *)((char *)gang + own_bytes);
  for (uint32_t rank = 0; rank < ranks; rank++) {
    if (!td_execute_has_row(call, rank)) continue;
    td_request *added = request;
    if (gang->part_count) TD_TRY(td_request_create_part(request, &added));
    td_execution *part = gang->parts[gang->part_count++] = (td_execution *)added;
    part->gang = gang;
    part->rank = rank;
    gang->references++;
  }
  return NULL;
}

static uint32_t ordinal_of(const td_gang_run *gang, size_t part) {
  return td_request_lane(&gang->parts[part]->turn.request)->ordinal;
}

static void name_devices(td_gang_run *gang, td_arena *arena) {
  td_text text = {0};
  td_text_printf(arena, &text, "%s", td_request_place(&gang->parts[0]->turn.request)->device->kind);
  for (size_t first = 0, last; first < gang->part_count; first = last + 1) {
    last = first;
    while (last + 1 < gang->part_count && ordinal_of(gang, last + 1) == ordinal_of(gang, last) + 1) last++;
    if (text.count + sizeof ",255-255,..." > sizeof gang->device_names) {
      td_text_printf(arena, &text, ",...");
      break;
    }
    td_text_printf(arena, &text, "%c%u", first ? ',' : ':', ordinal_of(gang, first));
    if (last > first) td_text_printf(arena, &text, "-%u", ordinal_of(gang, last));
  }
  snprintf(gang->device_names, sizeof gang->device_names, "%s", text.items);
  gang->parts[0]->turn.request.device_names = gang->device_names;
}

td_status td_gang_describe(td_gang_run *gang, const Td__Execute *call) {
  const td_request *first = &gang->parts[0]->turn.request;
  bool *is_taken = TD_NEW(td_request_scratch(first), bool, first->client->device_count);
  for (size_t i = 0; i < gang->part_count; i++) {
    const td_request *part = &gang->parts[i]->turn.request;
    if (is_taken[part->device])
      return td_invalid("the device %s has two ranks of the run", td_request_device_name(part));
    is_taken[part->device] = true;
  }
  name_devices(gang, td_request_scratch(first));
  td_gang *description = gang->description;
  description->rank_count = (uint32_t)call->n_devices;
  for (size_t rank = 0; rank < call->n_devices; rank++) description->ranks[rank].device = call->devices[rank];
  if (!call->launch) return NULL;
  description->host = call->launch->member;
  for (size_t rank = 0; rank < call->n_devices; rank++) description->ranks[rank].host = call->launch->members[rank];
  if (gang->parts[0]->launch) td_job_name_launch(gang->parts[0]->launch, description);
  return NULL;
}

void td_gang_fail(td_gang_run *gang, td_status cause) {
  if (gang->has_failed) return;
  gang->has_failed = true;
  for (size_t i = 0; i < gang->part_count; i++) {
    td_request *other = &gang->parts[i]->turn.request;
    other->is_failure_told = true;
    td_request_finish(other, td_status_clone(cause));
  }
}

void td_gang_leave(td_execution *part) {
  td_gang_run *gang = part->gang;
  size_t place = 0;
  while (gang->parts[place] != part) place++;
  gang->parts[place] = NULL;
  if (!--gang->references) free(gang);
}

td_status td_gang_blame(const td_execution *part, td_status status) {
  if (!status || !part->gang) return status;
  return td_status_prefix(status, "rank %u, on %s", part->rank, td_request_lane(&part->turn.request)->name);
}
