#include "server/net/mailbox.h"

#include <unistd.h>

enum {
  // By then it has saved as much as it costs to make.
  MESSAGES_BEFORE_MAILBOX = 32,
  // Each takes one of the process's mappings.
  MOST_MAILBOXES = 256,
  // It is not worth memory that is scarce.
  SPARE_MAILBOXES = 256,
};

void td_connection_offer_mailbox(td_connection *connection) {
  if (!connection->takes_mailbox || connection->messages_ever < MESSAGES_BEFORE_MAILBOX ||
      connection->group->mailbox_count == MOST_MAILBOXES ||
      !td_memory_has_room(connection->account, SPARE_MAILBOXES * TD_MAILBOX_BYTES)) {
    return;
  }
  connection->messages_ever = 0;  // After a failure, the next try waits as long.
  int memory = td_mailbox_create(&connection->mailbox);
  if (memory < 0) return;
  connection->group->mailbox_count++;
  td_memory_charge(connection->account, TD_OVERHEAD, TD_MAILBOX_BYTES);
  Td__Mailbox body = TD__MAILBOX__INIT;
  connection->takes_mailbox = !td_connection_pass(connection, &TD_RESPONSE(MAILBOX, mailbox, &body)->base, &memory, 1);
  if (connection->takes_mailbox) td_connection_destroy_mailbox(connection);
  close(memory);
}

void td_connection_watch_mailbox(td_connection *connection) {
  if (!connection->mailbox.in || !td_connection_wants_input(connection)) return;
  td_mailbox_open(&connection->mailbox);
  connection->mail_round = connection->group->round;
  if (!connection->prev_watched) DL_APPEND2(connection->group->watched, connection, prev_watched, next_watched);
}

void td_connection_unwatch_mailbox(td_connection *connection) {
  if (connection->prev_watched) DL_DELETE2(connection->group->watched, connection, prev_watched, next_watched);
  connection->prev_watched = NULL;
}

void td_connection_destroy_mailbox(td_connection *connection) {
  if (!connection->mailbox.in) return;
  td_connection_unwatch_mailbox(connection);
  td_mailbox_destroy(&connection->mailbox);
  connection->group->mailbox_count--;
  td_memory_refund(connection->account, TD_OVERHEAD, TD_MAILBOX_BYTES);
}

bool td_connections_close_mailboxes(td_connections *group) {
  td_connection *connection = NULL, *next = NULL;
  DL_FOREACH_SAFE2(group->watched, connection, next, next_watched) {
    if (!td_mailbox_close(&connection->mailbox)) td_connection_unwatch_mailbox(connection);
  }
  return !group->watched;
}
