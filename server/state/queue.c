#include "server/state/queue.h"

#include <stdlib.h>

Td__Queue td_queue_name(uint32_t device, int64_t channel) {
  Td__Queue name = TD__QUEUE__INIT;
  name.device = device;
  name.channel = channel;
  return name;
}

void td_send_credit(td_client *client, Td__Queue name, uint64_t cost) {
  Td__InfeedCredit credit = TD__INFEED_CREDIT__INIT;
  credit.queue = &name;
  credit.cost = cost;
  td_connection_send(&client->connection, 0, &TD_RESPONSE(INFEED_CREDIT, infeed_credit, &credit)->base, (td_bytes){0});
}

static void give_back(td_port *port, uint64_t cost) {
  port->cost -= cost;
  td_send_credit(port->client, td_queue_name(port->queue->device, port->channel), cost);
}

// ---- Entries ----

td_status td_entry_append(td_entry_list *list, uint64_t data_bytes, td_entry **added) {
  *added = calloc(1, sizeof **added);
  if (!*added) return td_out_of_memory();
  (*added)->number = list->entries_ever++;
  (*added)->cost = td_feed_cost(data_bytes);
  list->count++;
  list->cost += (*added)->cost;
  DL_APPEND(list->first, *added);
  return NULL;
}

td_entry *td_entry_remove(td_entry_list *list, td_entry *entry) {
  DL_DELETE(list->first, entry);
  list->count--;
  list->cost -= entry->cost;
  if (entry->source) give_back(entry->source, entry->cost);
  return entry;
}

static void put_back(td_entry_list *list, td_entry *entry) {
  td_entry *later = list->first;
  while (later && later->number < entry->number) later = later->next;
  DL_PREPEND_ELEM(list->first, later, entry);
  list->count++;
  list->cost += entry->cost;
}

void td_entry_free(td_entry *entry) {
  if (entry) td_value_release(entry->value);
  free(entry);
}

// ---- Readers ----

static td_outfeed_reader *find_borrower(const td_port *port, uint64_t id) {
  td_outfeed_reader *reader = NULL;
  HASH_FIND(hh, port->borrowers, &id, sizeof id, reader);
  return reader;
}

td_status td_reader_add(td_request *request, td_port *port, bool borrows, td_outfeed_reader **added) {
  if (borrows && find_borrower(port, request->id)) {
    return td_error(TD_ALREADY_EXISTS, "an earlier request with this id has an entry that awaits its Receipt");
  }
  td_outfeed_reader *reader = malloc(sizeof *reader);
  if (!reader) return td_out_of_memory();
  *reader = (td_outfeed_reader){.id = request->id, .port = port, .request = request, .borrows = borrows};
  if (borrows) HASH_ADD(hh, port->borrowers, id, sizeof reader->id, reader);
  if (borrows && !TD_WAS_ADDED(reader)) {
    free(reader);
    return td_out_of_memory();
  }
  td_memory_charge(td_client_account(port->client), TD_RECORDS, sizeof *reader);
  DL_APPEND(port->queue->readers, reader);
  *added = reader;
  return NULL;
}

// The first that takes the queue's first entry. NULL if there is none.
static td_outfeed_reader *next_reader(const td_queue *queue) {
  const td_entry *entry = queue->out.first;
  td_outfeed_reader *reader = entry ? queue->readers : NULL;
  while (reader && reader->only_execution &&
         (reader->only_execution != entry->execution || reader->port->client->number != entry->client)) {
    reader = reader->next;
  }
  return reader;
}

void td_queue_serve_readers(td_queue *queue) {
  for (td_outfeed_reader *first; (first = next_reader(queue));) {
    DL_DELETE(queue->readers, first);
    first->entry = td_entry_remove(&queue->out, queue->out.first);
    queue->lent_cost += first->entry->cost;
    td_request_wake(first->request);
    td_wake_all(&queue->out.runs);
  }
}

void td_reader_end(td_outfeed_reader *reader, bool has_entry_arrived) {
  td_port *port = reader->port;
  td_queue *queue = port->queue;
  if (reader->entry) queue->lent_cost -= reader->entry->cost;
  if (!reader->entry) {
    DL_DELETE(queue->readers, reader);
  } else if (has_entry_arrived) {
    td_entry_free(reader->entry);
    td_wake_all(&port->client->service->short_of_memory);
  } else {
    put_back(&queue->out, reader->entry);
  }
  // It is only woken, so that all the entries of a client that leaves are back in order before it is served.
  if (queue->readers && queue->out.first) td_request_wake(queue->readers->request);
  if (reader->borrows) HASH_DELETE(hh, port->borrowers, reader);
  td_memory_refund(td_client_account(port->client), TD_RECORDS, sizeof *reader);
  free(reader);
}

// ---- Queues and ports ----

td_queue *td_queue_create(td_memory *account, uint32_t device) {
  td_queue *queue = malloc(sizeof *queue);
  if (!queue) return NULL;
  *queue = (td_queue){1, account, device};
  td_memory_charge(account, TD_RECORDS, sizeof *queue);
  return queue;
}

void td_queue_release(td_queue *queue) {
  if (--queue->references) return;
  while (queue->in.first) td_entry_free(td_entry_remove(&queue->in, queue->in.first));
  while (queue->out.first) td_entry_free(td_entry_remove(&queue->out, queue->out.first));
  td_stored_file_release(queue->file);
  td_memory_refund(queue->account, TD_RECORDS, sizeof *queue);
  free(queue);
}

static td_port *find_port(const td_client *client, uint32_t device, int64_t channel) {
  td_port *port = NULL;
  HASH_FIND(hh, client->lanes[device].ports, &channel, sizeof channel, port);
  return port;
}

td_outfeed_reader *td_borrower_find(const td_request *request, int64_t channel, uint64_t id) {
  const td_port *port = find_port(request->client, request->device, channel);
  return port ? find_borrower(port, id) : NULL;
}

td_status td_port_attach(td_client *client, int64_t channel, td_queue *queue) {
  td_lane *lane = &client->lanes[queue->device];
  td_port *port = find_port(client, queue->device, channel);
  if (port && port->queue == queue) return NULL;
  if (port) return td_error(TD_FAILED_PRECONDITION, "channel %" PRId64 " has a queue already", channel);
  if (HASH_COUNT(lane->ports) >= TD_MAX_QUEUES) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a connection can use at most %d channels on a device", TD_MAX_QUEUES);
  }
  TD_TRY(td_memory_check_records(td_client_account(client), sizeof *port, "a queue"));
  if (!(port = malloc(sizeof *port))) return td_out_of_memory();
  *port = (td_port){channel, client, queue};
  HASH_ADD(hh, lane->ports, channel, sizeof channel, port);
  if (!TD_WAS_ADDED(port)) {
    free(port);
    return td_out_of_memory();
  }
  td_memory_charge(td_client_account(client), TD_RECORDS, sizeof *port);
  queue->references++;
  return NULL;
}

td_status td_port_find(td_request *request, int64_t channel, td_port **port) {
  if ((*port = find_port(request->client, request->device, channel))) return NULL;
  td_queue *queue = td_queue_create(td_client_account(request->client), request->device);
  if (!queue) return td_out_of_memory();
  td_status status = td_port_attach(request->client, channel, queue);
  td_queue_release(queue);
  *port = find_port(request->client, request->device, channel);
  return status;
}

void td_ports_close(td_client *client, uint32_t device) {
  td_port *port = NULL, *next = NULL;
  HASH_ITER(hh, client->lanes[device].ports, port, next) {
    for (td_entry *entry = port->cost ? port->queue->in.first : NULL; entry; entry = entry->next) {
      if (entry->source == port) entry->source = NULL;
    }
    if (port->cost) give_back(port, port->cost);
    // The newest first, so that each finds its place at once.
    while (port->borrowers) {
      UT_hash_table *table = port->borrowers->hh.tbl;
      td_reader_end(ELMT_FROM_HH(table, table->tail), false);
    }
    td_queue_release(port->queue);
    td_memory_refund(td_client_account(client), TD_RECORDS, sizeof *port);
    HASH_DELETE(hh, client->lanes[device].ports, port);
    free(port);
  }
}
