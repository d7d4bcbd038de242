// Users, who may each have many clients.
#pragma once

#include "server/base/table.h"
#include "server/base/usage.h"
#include "server/state/service.h"
#include "server/store/file.h"

// Lines of these kinds are limited apart, so that a flood of one hides none of another.
typedef enum td_topic { TD_TOPIC_VISITS, TD_TOPIC_WORK, TD_TOPIC_CHANGES, TD_TOPIC_FAILURES, TD_TOPIC_FAULTS } td_topic;
#define TD_TOPIC_COUNT (TD_TOPIC_FAULTS + 1)

// Whom limits, turns and names belong to. It lasts while it has clients or is charged for anything.
typedef struct td_user {
  td_user_name name;
  bool has_uid;  // Once it has come by a unix socket.
  uint32_t uid;
  bool owns_server;  // The server runs as this user.
  uint32_t share;    // Its weight when users compete for compute, from 1 to TD_MAX_SHARE. It may change at any time.
  size_t clients, open_clients;
  td_memory accounts[TD_MAX_MEMORIES];
  td_place places[TD_MAX_DEVICES];
  td_executor executors[TD_MAX_DEVICES];  // Zero for the server's own user.
  struct td_name *names;
  uint64_t disk_used, disk_limit;  // The limit is UINT64_MAX if there is none.
  td_log_budget log_budgets[TD_TOPIC_COUNT];
  // What it has used since the ledger last looked, and what it then held on the host and on the GPUs.
  double figures[TD_FIGURE_COUNT];
  bool has_figures, has_run_on_host;
  uint64_t last_held[2];
  UT_hash_handle hh;
} td_user;

static inline td_file_owner td_user_as_owner(td_user *user) {
  return (td_file_owner){&user->disk_used, &user->accounts[0]};
}

// NULL if the server has not met the user, or has forgotten.
td_user *td_user_find(const td_service *service, const char *name);
TD_MUST_USE td_status td_user_name_of(const td_service *service, uid_t uid, td_user_name *name);
// Makes the user if need be.
TD_MUST_USE td_status td_user_get(td_service *service, const char *name, td_user **user);
// Reads the config file again, and gives each user its new limits. A bad file is logged, and changes nothing.
void td_users_reconfigure(td_service *service);
// Tells of the lines that have been left out, and forgets the users of whom nothing is left. Returns whether it
// should be called again soon.
bool td_users_tidy(td_service *service);
// When the server stops, and nothing is left on their devices.
void td_users_end_executors(td_service *service);
void td_users_free(td_service *service);
