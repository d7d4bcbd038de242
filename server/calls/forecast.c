#include "server/calls/forecast.h"

#include "server/calls/calls.h"
#include "server/state/queue.h"
#include "server/state/run.h"

enum {
  // A loop repeats itself within so many runs.
  RUNS_LOOKED_AT = 64,
  // A client that has kept a run waiting this long may itself be waiting for one of its later requests.
  SLOW_FEED_MS = 2000,
  // For the records of the requests that come before a queued run starts: this part of the limit, up to a size.
  RECORDS_SHARE = 8,
  MOST_RECORD_BYTES = 16 << 20,
};

// The list that the run waits on for an infeed entry, or NULL.
static const td_entry_list *awaited_infeed(const td_execution *run) {
  if (!run->awaited_feed || !run->awaited_feed->to_device) return NULL;
  td_port *port = NULL;
  HASH_FIND(hh, td_request_lane(&run->turn.request)->ports, &run->awaited_feed->channel, sizeof port->channel, port);
  return port && run->turn.request.waiting_in == &port->queue->in.runs ? &port->queue->in : NULL;
}

// Whether the run, or another part of its gang, is on the lane `besides` or waits for an entry that waits for memory.
static bool is_held_up(td_execution *run, const td_lane *besides) {
  if (run->turn.request.is_finished) return false;
  td_parts parts = td_parts_of(&run);
  for (size_t i = 0; i < parts.count; i++) {
    const td_request *part = &parts.items[i]->turn.request;
    const td_entry_list *infeed = awaited_infeed(parts.items[i]);
    if (td_request_lane(part) == besides) return true;
    if (infeed && infeed->first && part->client->service->entries_short_of_memory) return true;
  }
  return false;
}

// False if it is idle, or if it waits for `besides` or for a request that waits for memory.
static bool can_go_on(const td_client *client, const td_lane *lane, const td_lane *besides) {
  if (lane == besides) return false;
  if (lane->running) return !is_held_up((td_execution *)lane->running, besides);
  if (client->senders) return true;
  const td_detour *first = client->short_of_memory[0];
  return lane->waiting && (!first || lane->waiting->request.start_time < first->request->start_time);
}

static uint64_t freed_by_run(const td_execution *run) {
  uint64_t bytes = run->temp_bytes + (run->moved_entry ? td_value_cost(&run->moved_entry->shape) : 0);
  for (size_t i = 0; i < run->pins.count; i++) {
    const td_copy *copy = run->pins.copies[i];
    if (!copy) continue;
    const td_block *block = copy->block;
    if (!block->values) bytes += td_block_cost(block->bytes) / block->references + 1;
  }
  return bytes;
}

static uint64_t freed_by_lane(const td_lane *lane) {
  uint64_t bytes = (uint64_t)TD_MIN(lane->orphan_bytes, UINT64_MAX / 2);
  bool has_infeed = false;
  if (lane->waiting && lane->waiting->request.call == &td_execute_call) {
    bytes += ((const td_execution *)lane->waiting)->reserved_bytes;
  }
  for (const td_turn *turn = lane->running; turn; turn = turn->next) {
    const td_execution *run = (const td_execution *)turn;
    bytes += freed_by_run(run);
    has_infeed |= run->run.program->signature->n_feeds != 0;
  }
  for (const td_port *port = has_infeed ? lane->ports : NULL; port; port = port->hh.next) {
    for (const td_entry *entry = port->queue->in.first; entry && entry->value; entry = entry->next)
      bytes += entry->cost;
  }
  return bytes;
}

// At least what could be evicted once the lane's runs have ended.
static uint64_t pinned_by_lane(const td_lane *lane) {
  uint64_t bytes = 0;
  for (const td_turn *turn = lane->running; turn; turn = turn->next) {
    const td_pins *pins = &((const td_execution *)turn)->pins;
    for (size_t i = 0; i < pins->count; i++) {
      const td_occupant *pinned = pins->copies[i] ? td_copy_occupant(pins->copies[i]) : NULL;
      if (pinned && pinned->state == TD_PINNED) bytes += pinned->bytes;
    }
  }
  return bytes;
}

td_freed_bytes td_forecast_freed(const td_service *service, const td_memory *account, const td_lane *besides) {
  td_freed_bytes freed = {0}, pinned = {account->pinned, account->whole->pinned};
  for (const td_client *client = service->clients; client; client = client->next) {
    for (size_t i = 0; i < client->device_count; i++) {
      const td_lane *lane = &client->lanes[i];
      const td_memory *theirs = lane->place->memory;
      if (theirs->whole != account->whole) continue;
      if (!can_go_on(client, lane, besides)) {
        uint64_t bytes = pinned_by_lane(lane);
        pinned.in_whole -= TD_MIN(pinned.in_whole, bytes);
        if (theirs == account) pinned.in_part -= TD_MIN(pinned.in_part, bytes);
        continue;
      }
      uint64_t bytes = freed_by_lane(lane);
      freed.in_whole = td_saturating_add(freed.in_whole, bytes);
      if (theirs == account) freed.in_part = td_saturating_add(freed.in_part, bytes);
    }
  }
  return (td_freed_bytes){td_saturating_add(freed.in_part, pinned.in_part),
                          td_saturating_add(freed.in_whole, pinned.in_whole)};
}

static uint64_t missing_bytes(const td_request *run) {
  uint64_t bytes = 0;
  for (size_t i = 1; i < run->input_count; i++) {
    const td_value *value = run->inputs[i]->value;
    if (value) bytes = td_saturating_add(bytes, td_value_missing_bytes(value, td_request_place(run)->device));
  }
  return bytes;
}

// A loop's runs have much the same arguments, so only those of the first are looked at.
static uint64_t needed_by(const td_request *run, const td_memory *account, bool is_first) {
  if (run->call != &td_execute_call) return 0;
  const td_slot *program = run->inputs[0];
  // A program that is still being compiled may need anything.
  if (!program->executable) return account->limit / 2;
  uint64_t bytes = TD_MIN(account->limit / RECORDS_SHARE, MOST_RECORD_BYTES);
  uint64_t part_bytes = td_saturating_add(program->executable->run_bytes, program->executable->outfeed_bytes);
  td_execution *self = (td_execution *)run;
  td_parts parts = td_parts_of(&self);
  // The first part in a memory speaks for all.
  if (run->is_part && td_request_place(&parts.items[0]->turn.request)->memory == account) return 0;
  for (size_t i = 0; i < parts.count; i++) {
    const td_request *part = &parts.items[i]->turn.request;
    if (td_request_place(part)->memory != account) continue;
    bytes = td_saturating_add(td_saturating_add(bytes, part_bytes), is_first ? missing_bytes(part) : 0);
  }
  return bytes;
}

static bool is_kept_waiting(td_execution *run) {
  uint64_t now = uv_now(run->turn.request.client->service->loop);
  td_parts parts = td_parts_of(&run);
  for (size_t i = 0; i < parts.count; i++) {
    const td_execution *part = parts.items[i];
    if (part && part->awaited_feed && now - part->feed_wait_start_ms >= SLOW_FEED_MS) return true;
  }
  return false;
}

uint64_t td_forecast_needed(const td_request *request, const td_memory *account) {
  const td_client *client = request->client;
  uint64_t bytes = 0;
  for (size_t i = 0; i < client->device_count; i++) {
    const td_lane *lane = &client->lanes[i];
    const td_turn *turn = lane->running;
    if (lane->place->memory != account || (turn && is_kept_waiting((td_execution *)turn))) continue;
    for (; turn; turn = turn->next) bytes = TD_MAX(bytes, ((const td_execution *)turn)->executable->outfeed_bytes);
    turn = lane->waiting;
    for (size_t count = 0; turn && turn->request.start_time < request->start_time && count < RUNS_LOOKED_AT; count++) {
      bytes = TD_MAX(bytes, needed_by(&turn->request, account, !count));
      turn = turn->next;
    }
  }
  return bytes;
}
