#include "server/state/refused.h"

#include "core/base/arena.h"

// Clients count their handles up, and may take their requests' ids from the same count.
enum { NEAR = 4 };

static uint64_t distance(struct td_handle_range range, uint64_t handle) {
  return handle < range.first ? range.first - handle : handle > range.last ? handle - range.last : 0;
}

static void add(td_refused_handles *refused, uint64_t handle) {
  struct td_handle_range *nearest = refused->ranges;
  for (size_t i = 1; i < refused->range_count; i++) {
    if (distance(refused->ranges[i], handle) < distance(*nearest, handle)) nearest = &refused->ranges[i];
  }
  if (!refused->range_count ||
      (distance(*nearest, handle) > NEAR && refused->range_count < TD_COUNT(refused->ranges))) {
    refused->ranges[refused->range_count++] = (struct td_handle_range){handle, handle};
  } else {
    *nearest = (struct td_handle_range){TD_MIN(nearest->first, handle), TD_MAX(nearest->last, handle)};
  }
}

void td_refused_add(td_refused_handles *refused, td_handles handles, td_status cause) {
  td_status_free(refused->cause);
  refused->cause = td_status_clone(cause);
  for (size_t i = 0; i < handles.count; i++) {
    if (handles.items[i]) add(refused, handles.items[i]);
  }
}

bool td_refused_covers(const td_refused_handles *refused, uint64_t handle) {
  for (size_t i = 0; i < refused->range_count; i++) {
    if (!distance(refused->ranges[i], handle)) return true;
  }
  return false;
}
