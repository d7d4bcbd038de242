#include "server/calls/feeds.h"

#include "core/base/nibbles.h"
#include "server/calls/admission.h"
#include "server/calls/calls.h"
#include "server/calls/pinning.h"
#include "server/calls/transfer.h"
#include "server/state/queue.h"
#include "server/state/turn.h"

// Credit bounds what each client has in a published queue. This bounds the sum, over those that have left too.
#define MOST_SHARED_COST (UINT64_C(64) * TD_FEED_QUEUE_BYTES)

typedef struct writer {
  td_transfer transfer;
  Td__Queue name;
  td_queue *queue;
  td_entry *entry;
} writer;

typedef struct reading {
  td_transfer transfer;
  uint64_t execution;
  td_outfeed_reader *reader;  // NULL if the run had ended and left nothing.
} reading;

// A Queue message that is left out means device 0 and channel 0.
static Td__Queue given_name(const Td__Queue *name) {
  return name ? td_queue_name(name->device, name->channel) : td_queue_name(0, 0);
}

static td_status find_named_port(td_request *request, Td__Queue name, td_port **port) {
  TD_TRY(td_request_set_device(request, name.device));
  return td_port_find(request, name.channel, port);
}

// ---- Infeed ----

typedef struct infeed_title {
  char text[64];
} infeed_title;

static infeed_title title_of(const td_port *port) {
  infeed_title title = {"infeed"};
  if (port->channel) snprintf(title.text, sizeof title.text, "infeed for recv on channel %" PRId64, port->channel);
  return title;
}

static void send_wanted(const td_request *run, const td_port *port, const td_shape *shape) {
  Td__Queue name = td_queue_name(run->device, port->channel);
  Td__InfeedWanted wanted = TD__INFEED_WANTED__INIT;
  wanted.queue = &name;
  wanted.execution = run->id;
  wanted.shape = td_shape_to_proto(td_request_scratch(run), shape);
  wanted.entries_seen = port->entries_seen;
  td_connection_send(&run->client->connection, 0, &TD_RESPONSE(INFEED_WANTED, infeed_wanted, &wanted)->base,
                     (td_bytes){0});
}

// The first entry that the run may take. Those for other runs are dropped, unless another client still has the run.
static td_entry *find_entry(const td_request *run, td_queue *queue) {
  td_entry *entry = NULL, *next = NULL;
  DL_FOREACH_SAFE(queue->in.first, entry, next) {
    bool is_own = entry->client == run->client->number;
    if (!entry->execution || (is_own && entry->execution == run->id)) return entry;
    if (!is_own && entry->source && td_request_find(entry->source->client, entry->execution)) continue;
    if (!entry->value) return entry;
    td_entry_free(td_entry_remove(&queue->in, entry));
  }
  return NULL;
}

static td_status claim_infeed(td_request *run, td_port *port, const td_shape *shape, td_value **value) {
  td_queue *queue = port->queue;
  if (run->client->connection.is_closing) return NULL;  // The run is about to be cancelled, and would waste the entry.
  td_entry *first = find_entry(run, queue);
  if (!first && queue->is_closed) {
    return td_error(TD_OUT_OF_RANGE, "the program wants %s from the %s, which is closed and empty",
                    td_shape_brief(shape).text, title_of(port).text);
  }
  if (!first) send_wanted(run, port, shape);
  if (!first || !first->value) {
    td_request_wait(run, &queue->in.runs);
    return NULL;
  }
  td_status status = NULL;
  if (td_shape_equal(&first->value->shape, shape)) {
    *value = td_value_retain(first->value);
  } else {
    status = td_invalid("the %s holds %s, but the program wants %s", title_of(port).text,
                        td_shape_brief(&first->value->shape).text, td_shape_brief(shape).text);
  }
  td_entry_free(td_entry_remove(&queue->in, first));
  return status;
}

static td_status start_writer(td_request *request, const void *message) {
  const Td__TransferToInfeed *call = message;
  writer *self = (writer *)request;
  td_port *port = NULL;
  self->name = given_name(call->queue);
  TD_TRY(find_named_port(request, self->name, &port));
  td_queue *queue = self->queue = port->queue;
  port->entries_seen++;
  if (queue->is_closed) return td_error(TD_FAILED_PRECONDITION, "the %s has been closed", title_of(port).text);
  if (!td_feed_has_room(port->cost, td_feed_cost(request->data_bytes))) {
    return td_error(TD_RESOURCE_EXHAUSTED, "the %s is full: wait for credit", title_of(port).text);
  }
  if (queue->in.cost - port->cost >= MOST_SHARED_COST) {
    return td_error(TD_RESOURCE_EXHAUSTED, "the %s is full: other clients have put %" PRIu64 " bytes in it",
                    title_of(port).text, queue->in.cost - port->cost);
  }
  TD_TRY(td_transfer_expect(&self->transfer, call->shape));
  TD_TRY(td_entry_append(&queue->in, request->data_bytes, &self->entry));
  self->entry->source = port;
  self->entry->client = request->client->number;
  self->entry->execution = call->execution;
  port->cost += self->entry->cost;
  return NULL;
}

static td_status store_entry(td_request *request) {
  writer *self = (writer *)request;
  td_value_mark_entry(self->transfer.cursor.value);
  self->entry->value = td_value_retain(self->transfer.cursor.value);
  td_request_finish(request, NULL);
  return NULL;
}

static void writer_finished(td_request *request, td_status status) {
  writer *self = (writer *)request;
  if (status && self->entry) td_entry_free(td_entry_remove(&self->queue->in, self->entry));
  if (status && !self->entry) td_send_credit(request->client, self->name, td_feed_cost(request->data_bytes));
  if (self->queue) td_wake_all(&self->queue->in.runs);
}

const td_call td_transfer_to_infeed_call = {.bytes = sizeof(writer),
                                            .start = start_writer,
                                            .receive = td_transfer_receive,
                                            .advance = store_entry,
                                            .finished = writer_finished,
                                            .destroy = td_transfer_destroy};

static td_status close_infeed(td_request *request, const void *message) {
  td_port *port = NULL;
  TD_TRY(find_named_port(request, given_name(((const Td__CloseInfeed *)message)->queue), &port));
  port->queue->is_closed = true;
  td_wake_all(&port->queue->in.runs);
  return NULL;
}

const td_call td_close_infeed_call = {.bytes = sizeof(td_request), .start = close_infeed};

// ---- Outfeed ----

// Of the entries before the run's next one: those in its queue, and those on their way to a reader.
static uint64_t outgoing_cost(const td_request *run, const td_queue *queue) {
  uint64_t cost = queue->out.cost;
  for (const td_port *port = td_request_lane(run)->ports; port; port = port->hh.next) cost += port->queue->lent_cost;
  return cost;
}

static td_status claim_outfeed(td_request *run, td_port *port, const td_shape *shape, td_value **value) {
  td_queue *queue = port->queue;
  if (!td_feed_has_room(queue->out.cost, td_feed_cost(td_shape_total_device_bytes(shape)))) {
    td_request_wait(run, &queue->out.runs);
    return NULL;
  }
  const td_place *place = td_request_place(run);
  uint64_t bytes = td_value_cost(shape);
  if (td_memory_make_room(place->memory, bytes, 0, 0)) return td_value_create(place, shape, NULL, value);
  uint64_t outgoing = outgoing_cost(run, queue);
  TD_TRY(td_memory_check_prospects(place->memory, bytes, 0, (td_freed_bytes){outgoing, outgoing}, "the outfeed entry"));
  td_request_await_memory(run);
  return NULL;
}

td_status td_feed_claim(td_request *run, const td_feed *feed, td_value **value) {
  td_port *port = NULL;
  *value = NULL;
  TD_TRY(td_port_find(run, feed->channel, &port));
  return (feed->to_device ? claim_infeed : claim_outfeed)(run, port, feed->shape, value);
}

td_status td_feed_deliver(td_request *run, const td_feed *feed, td_value *value) {
  td_port *port = NULL;
  td_entry *added = NULL;
  TD_TRY(td_port_find(run, feed->channel, &port));
  TD_TRY(td_entry_append(&port->queue->out, value->bytes, &added));
  added->client = run->client->number;
  added->value = td_value_retain(value);
  added->execution = run->id;
  td_queue_serve_readers(port->queue);
  return NULL;
}

static bool holds_entry_of(const td_queue *queue, const td_client *client, uint64_t execution) {
  const td_entry *entry = queue->out.first;
  while (entry && (entry->client != client->number || entry->execution != execution)) entry = entry->next;
  return entry != NULL;
}

// The request that the reader names, if that is unfinished.
static td_request *watched_run(const reading *self) {
  td_request *run = td_request_find(self->transfer.request.client, self->execution);
  return run == &self->transfer.request ? NULL : run;
}

static td_status start_reading(td_request *request, const void *message) {
  const Td__TransferFromOutfeed *call = message;
  reading *self = (reading *)request;
  td_port *port = NULL;
  TD_TRY(td_request_check_load(request));
  TD_TRY(find_named_port(request, given_name(call->queue), &port));
  self->execution = call->execution;
  if (self->execution && !watched_run(self) && !holds_entry_of(port->queue, request->client, self->execution)) {
    return NULL;
  }
  TD_TRY(td_reader_add(request, port, call->borrows, &self->reader));
  if (call->for_run_only) self->reader->only_execution = self->execution;
  return NULL;
}

static td_entry *entry_of(const reading *self) {
  return self->reader ? self->reader->entry : NULL;
}

static td_status advance_reading(td_request *request) {
  reading *self = (reading *)request;
  if (self->reader) td_queue_serve_readers(self->reader->port->queue);
  td_request_stop_waiting(request);  // That may have woken it.
  const td_entry *entry = entry_of(self);
  if (!entry) {
    td_request *run = watched_run(self);
    if (run) td_request_wait(request, &run->watchers);
    if (run || !self->execution) return NULL;
    // Another run's entries may be in the way.
    if (self->reader && holds_entry_of(self->reader->port->queue, request->client, self->execution)) return NULL;
  }
  bool is_there = !entry;
  if (entry) TD_TRY(td_request_pin(request, entry->value, TD_TO_READ, &self->transfer.cursor.pins, &is_there));
  if (!is_there) return NULL;
  Td__OutfeedEntry body = TD__OUTFEED_ENTRY__INIT;
  body.ended = !entry;
  if (entry) {
    body.shape = td_shape_to_proto(td_request_scratch(request), &entry->value->shape);
    body.is_lent = self->reader->borrows;
    if (entry->client == request->client->number) body.execution = entry->execution;
  }
  return td_transfer_send(&self->transfer, TD_RESPONSE(OUTFEED, outfeed, &body), entry ? entry->value : NULL);
}

static void reading_finished(td_request *request, td_status status) {
  reading *self = (reading *)request;
  td_outfeed_reader *reader = self->reader;
  if (!reader) return;
  self->reader = NULL;
  reader->request = NULL;
  bool is_sent = reader->entry && !status && !request->client->connection.is_closing;
  // One reader is told, and the next gets the next entry.
  bool is_lost =
      reader->entry && status && (td_status_code(status) == TD_DATA_LOSS || td_value_find_loss(reader->entry->value));
  if (!is_sent || !reader->borrows) td_reader_end(reader, is_sent || is_lost);
}

static const char *describe_reading(const td_request *request) {
  return entry_of((const reading *)request) ? "sending" : "waits for outfeed";
}

const td_call td_transfer_from_outfeed_call = {.bytes = sizeof(reading),
                                               .start = start_reading,
                                               .advance = advance_reading,
                                               .finished = reading_finished,
                                               .describe = describe_reading,
                                               .destroy = td_transfer_destroy};

static td_status take_receipt(td_request *request, const void *message) {
  const Td__Receipt *call = message;
  Td__Queue name = given_name(call->queue);
  TD_TRY(td_request_set_device(request, name.device));
  td_outfeed_reader *reader = td_borrower_find(request, name.channel, call->request);
  if (reader && !reader->request) {
    td_reader_end(reader, !call->declines);
  } else if (!call->declines) {
    return td_error(TD_NOT_FOUND, "no entry of the queue is lent to request %" PRIu64, call->request);
  } else if (reader) {
    reader->request->is_failure_told = true;
    td_request_finish(reader->request, td_error(TD_CANCELLED, "the entry was declined"));
  }
  return NULL;
}

const td_call td_receipt_call = {.bytes = sizeof(td_request), .start = take_receipt};
