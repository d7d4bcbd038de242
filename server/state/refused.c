#include "server/state/refused.h"

#include "core/base/arena.h"

// Clients count their handles up, and may take their requests' ids from the same count.
enum { NEAR = 4 };

static uint64_t distance(td_handle_range a, td_handle_range b) {
  return b.last < a.first ? a.first - b.last : b.first > a.last ? b.first - a.last : 0;
}

static td_handle_range join(td_handle_range a, td_handle_range b) {
  return (td_handle_range){TD_MIN(a.first, b.first), TD_MAX(a.last, b.last)};
}

static void add(td_refused_handles *refused, td_handle_range added) {
  td_handle_range *nearest = refused->ranges;
  for (size_t i = 1; i < refused->range_count; i++) {
    if (distance(refused->ranges[i], added) < distance(*nearest, added)) nearest = &refused->ranges[i];
  }
  if (!refused->range_count || (distance(*nearest, added) > NEAR && refused->range_count < TD_COUNT(refused->ranges))) {
    refused->ranges[refused->range_count++] = added;
  } else {
    *nearest = join(*nearest, added);
  }
}

void td_refused_add(td_refused_handles *refused, td_handles handles, td_status cause) {
  td_status_free(refused->cause);
  refused->cause = td_status_clone(cause);
  td_handle_range all = {UINT64_MAX, 0};
  for (size_t i = 0; i < handles.count; i++) {
    if (handles.items[i]) all = join(all, (td_handle_range){handles.items[i], handles.items[i]});
  }
  if (all.last) add(refused, all);
}

bool td_refused_covers(const td_refused_handles *refused, uint64_t handle) {
  for (size_t i = 0; i < refused->range_count; i++) {
    if (!distance(refused->ranges[i], (td_handle_range){handle, handle})) return true;
  }
  return false;
}
