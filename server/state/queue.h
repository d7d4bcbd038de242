// Feed queues, and the ports by which a client's channels reach them.
#pragma once

#include "server/state/request.h"

typedef struct td_entry {
  td_value *value;  // NULL while an infeed entry's data is still coming.
  uint64_t number, cost;
  struct td_port *source;      // The port that an infeed entry came by, while that lasts.
  uint64_t client, execution;  // The run that wrote an outfeed entry, or the only one that may take an infeed entry.
  struct td_entry *prev, *next;
} td_entry;

typedef struct td_entry_list {
  td_entry *first;
  uint64_t count, cost, entries_ever;
  td_waiters runs;
} td_entry_list;

// One TransferFromOutfeed. It lasts until its entry is known to have arrived, or has gone back.
typedef struct td_outfeed_reader {
  uint64_t id;
  struct td_port *port;
  td_request *request;  // NULL once that has finished.
  td_entry *entry;      // NULL while it waits among the queue's readers.
  bool borrows;
  uint64_t only_execution;  // If not 0, it takes only what this run of its client wrote.
  struct td_outfeed_reader *prev, *next;
  UT_hash_handle hh;
} td_outfeed_reader;

// Both directions of one channel.
typedef struct td_queue {
  size_t references;  // Of ports and names.
  td_memory *account;
  uint32_t device;
  td_entry_list in, out;
  bool is_closed;
  td_outfeed_reader *readers;  // Those that wait.
  uint64_t lent_cost;          // Of the entries that the others have.
  uint64_t stored_number;      // Random, once it has been published.
  td_stored_file *file;        // Has its entries, from a start of the server until it is first used.
  bool is_saved;               // At a stop.
} td_queue;

typedef struct td_port {
  int64_t channel;
  td_client *client;
  td_queue *queue;
  uint64_t cost;  // Of its entries in the queue, which the client has not been given back.
  uint64_t entries_seen;
  td_outfeed_reader *borrowers;  // By id.
  UT_hash_handle hh;
} td_port;

// On the request's device. A channel that is new gets a queue of its own.
TD_MUST_USE td_status td_port_find(td_request *request, int64_t channel, td_port **port);
// The channel must be new on the queue's device, or lead to that queue already.
TD_MUST_USE td_status td_port_attach(td_client *client, int64_t channel, td_queue *queue);
// Every request of the client on the device must have been finished. Queues that others use keep their entries,
// and get back those that were lent.
void td_ports_close(td_client *client, uint32_t device);
// NULL if there is no memory.
td_queue *td_queue_create(td_memory *account, uint32_t device);
void td_queue_release(td_queue *queue);

TD_MUST_USE td_status td_entry_append(td_entry_list *list, uint64_t data_bytes, td_entry **added);
// Gives an infeed entry's cost back to its source.
td_entry *td_entry_remove(td_entry_list *list, td_entry *entry);
// Accepts NULL.
void td_entry_free(td_entry *entry);

// The reader waits behind the others.
TD_MUST_USE td_status td_reader_add(td_request *request, td_port *port, bool borrows, td_outfeed_reader **reader);
// Gives the queue's outfeed to those that wait, and wakes them.
void td_queue_serve_readers(td_queue *queue);
// On the request's device. NULL if there is none.
td_outfeed_reader *td_borrower_find(const td_request *request, int64_t channel, uint64_t id);
// Frees it. An entry that has not arrived goes back to its place in the order.
void td_reader_end(td_outfeed_reader *reader, bool has_entry_arrived);

Td__Queue td_queue_name(uint32_t device, int64_t channel);
void td_send_credit(td_client *client, Td__Queue name, uint64_t cost);
