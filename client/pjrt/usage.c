#include "client/pjrt/usage.h"

#include "core/base/arena.h"

// Adds to the figure that the charge's arrays are in.
static void change_held(pjrt_charge *charge, int64_t bytes) {
  charge->held_bytes += bytes;
  if (charge->state == PJRT_PENDING) charge->usage->pending_bytes += bytes;
  if (charge->state == PJRT_GRANTED) charge->usage->bytes += bytes;
}

void pjrt_charge_add(pjrt_charge *charge, pjrt_usage *usage, int64_t bytes) {
  charge->usage = usage;
  charge->bytes_before = usage->bytes;
  charge->bytes += bytes;
  charge->count++;
  charge->largest = TD_MAX(charge->largest, bytes);
  change_held(charge, bytes);
}

void pjrt_charge_remove(pjrt_charge *charge, int64_t bytes) {
  change_held(charge, -bytes);
}

void pjrt_charge_settle(pjrt_charge *charge, bool is_granted) {
  pjrt_usage *usage = charge->usage;
  if (!usage) return;
  if (is_granted && charge->state == PJRT_PENDING) {
    usage->peak_bytes = TD_MAX(usage->peak_bytes, TD_MAX(usage->bytes, charge->bytes_before) + charge->bytes);
    usage->allocations += charge->count;
    usage->largest_allocation = TD_MAX(usage->largest_allocation, charge->largest);
  }
  if (!is_granted) usage->reported_peak_bytes = 0;
  int64_t held = charge->held_bytes;
  change_held(charge, -held);
  charge->state = is_granted ? PJRT_GRANTED : PJRT_REFUSED;
  change_held(charge, held);
}

// Pending arrays count as in use, unless they cannot all be made.
void pjrt_usage_report(pjrt_usage *usage, int64_t limit, pjrt_memory_stats_args *stats) {
  stats->bytes_in_use = usage->bytes + (usage->pending_bytes <= limit - usage->bytes ? usage->pending_bytes : 0);
  usage->reported_peak_bytes = TD_MAX(usage->reported_peak_bytes, stats->bytes_in_use);
  stats->peak_bytes_in_use = (pjrt_figure){TD_MAX(usage->peak_bytes, usage->reported_peak_bytes), true};
  stats->allocations = (pjrt_figure){usage->allocations, true};
  stats->largest_allocation = (pjrt_figure){usage->largest_allocation, true};
  stats->bytes_limit = (pjrt_figure){limit, true};
}

void pjrt_usage_reset(pjrt_usage *usage) {
  usage->peak_bytes = usage->bytes;
  usage->reported_peak_bytes = usage->allocations = usage->largest_allocation = 0;
}
