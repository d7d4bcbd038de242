#include "server/calls/unobserved.h"

#include "server/calls/calls.h"
#include "server/calls/execution.h"

enum {
  SWEEP_MS = 250,
  NEW_NS = 500000000,
  // A stream is stuck once its run has taken this long, and twice as long as its program ever did, or else the second.
  STUCK_NS = 1000000000,
  SURELY_STUCK_SECONDS = 10,
  // What is let go this soon after a drop was consumed by the dropped run, through a tuple or a copy.
  CASCADE_NS = 50000000,
};

// NULL while it is being compiled.
static td_executable *executable_of(const td_execution *run) {
  return run->executable ? run->executable : run->turn.request.inputs[0]->executable;
}

static bool is_part_observed(const td_execution *run) {
  if (run->turn.request.is_finished || !td_request_is_unwanted(&run->turn.request)) return true;
  const td_executable *executable = executable_of(run);
  if (!executable) return true;
  if (executable->program->signature->n_feeds && !run->is_only_for_results) return true;
  return run->executable && td_execution_has_heir(run);
}

static bool is_observed(td_execution *run) {
  td_parts parts = td_parts_of(&run);
  for (size_t i = 0; i < parts.count; i++) {
    if (is_part_observed(parts.items[i])) return true;
  }
  return false;
}

static bool is_stuck(const td_lane *lane, uint64_t now) {
  const td_execution *run = (const td_execution *)lane->running;
  if (!run) return false;
  uint64_t patience_ns = TD_MIN(2 * run->executable->longest_run_ns, SURELY_STUCK_SECONDS * UINT64_C(1000000000));
  return now - lane->busy_since > TD_MAX(STUCK_NS, patience_ns);
}

// The runs behind this one have been judged in the client's last sweep.
static bool should_drop(td_execution *run, uint64_t now) {
  const td_request *request = &run->turn.request;
  td_executable *executable = executable_of(run);
  if (is_observed(run) || now - request->start_time < NEW_NS) {
    if (executable) executable->repeated_in_sweep = request->client->sweep;
    return false;
  }
  return executable->repeated_in_sweep != request->client->sweep || is_stuck(td_request_lane(request), now);
}

// From the newest, since a drop can only make earlier runs unobserved. Returns whether one has been spared.
static bool sweep_list(td_turn *first, uint64_t now) {
  bool has_spared = false;
  for (td_turn *turn = first ? first->prev : NULL, *earlier; turn; turn = earlier) {
    td_request *request = &turn->request;
    earlier = turn == first ? NULL : turn->prev;
    if (request->call != &td_execute_call || request->is_finished) continue;
    if (should_drop((td_execution *)turn, now)) {
      td_request_drop(request);
      request->client->drop_time = uv_hrtime();
    } else {
      has_spared |= td_request_is_unwanted(request);
    }
  }
  return has_spared;
}

static void sweep(uv_timer_t *timer);

static void plan_sweep(td_client *client) {
  uv_timer_t *timer = &client->service->sweep_timer;
  client->needs_sweep = true;
  if (!uv_is_active((uv_handle_t *)timer)) uv_timer_start(timer, sweep, SWEEP_MS, 0);
}

static void sweep(uv_timer_t *timer) {
  td_service *service = TD_CONTAINER(timer, td_service, sweep_timer);
  for (td_client *client = service->clients; client; client = client->next) {
    if (!client->needs_sweep) continue;
    client->needs_sweep = false;
    client->sweep = ++service->sweeps;
    client->drop_time = 0;
    for (td_lane *lane = client->lanes; lane < client->lanes + client->device_count; lane++) {
      if (sweep_list(lane->waiting, uv_hrtime())) plan_sweep(client);
      if (sweep_list(lane->running, uv_hrtime())) plan_sweep(client);
    }
  }
}

bool td_unobserved_may_drop_now(td_request *run) {
  td_client *client = run->client;
  plan_sweep(client);
  uint64_t now = client->drop_time ? uv_hrtime() : 0;
  if (now - client->drop_time > CASCADE_NS) client->drop_time = 0;
  if (!client->drop_time || !should_drop((td_execution *)run, now)) return false;
  client->drop_time = now;
  return true;
}
