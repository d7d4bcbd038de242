// Keeps the service's tokens and the connections' certificate as their files have them.
#pragma once

#include "server/net/connection.h"
#include "server/state/service.h"

typedef enum td_access_part { TD_CERTIFICATE, TD_STATE_TOKENS, TD_SHARED_TOKEN, TD_ACCESS_PARTS } td_access_part;

typedef struct td_access_source {
  td_key state;       // Of its files, when they were last loaded.
  td_status failure;  // As last logged.
  bool is_gone;       // It has no token to give.
  uint64_t gone_since;
} td_access_source;

typedef struct td_access {
  uv_fs_event_t watcher;
  uint64_t watched_inode;
  uv_timer_t timer;
  td_access_source sources[TD_ACCESS_PARTS];
  bool has_certificate;     // From the state folder. Otherwise TLS uses one that was made in memory.
  bool follows_token_file;  // Not if it is a pipe, which can be read only once.
  bool spares_clients;      // Some are left connected until their token's file is back, or has stayed away.
  td_service *service;
  td_connections *connections;
} td_access;

// For a server that listens on TCP. Fails if no client could get in.
TD_MUST_USE td_status td_access_start(td_access *access, td_service *service, td_connections *connections,
                                      const td_listener *listener);
// Loads the files that have changed, and ends the connections whose token has been revoked.
void td_access_update(td_access *access);
// The same for all of them, changed or not.
void td_access_reload(td_access *access);
// After the loop has run dry.
void td_access_free(td_access *access);
