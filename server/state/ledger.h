// Collects the users' figures by day, saves them on another thread, and answers questions about them.
#pragma once

#include "server/base/usage.h"
#include "server/state/service.h"

typedef struct td_usage_question {
  td_usage_period period;
  void (*answered)(struct td_usage_question *question);
  td_status status;  // These two are then the asker's to free.
  td_usage_rows sums;
  struct td_usage_question *prev, *next;
} td_usage_question;

typedef struct td_ledger {
  td_service *service;
  const char *folder;  // NULL if nothing is saved.
  td_path path;
  uv_timer_t reading_timer, saving_timer;
  uint64_t reading_time;
  bool has_stopped;
  td_usage_rows fresh;
  td_usage_question *questions;
  td_status logged_failure;
  // While it is working, these are the other thread's.
  bool is_working;
  uv_work_t work;
  td_usage_rows unsaved;
  td_usage_question *question;
  td_status failure;
} td_ledger;

void td_ledger_start(td_ledger *ledger, td_service *service);
// For each turn of the loop that did something. The meters are then read within a second.
void td_ledger_wake(td_ledger *ledger);
void td_ledger_ask(td_ledger *ledger, td_usage_question *question);
// False if it is being answered already, which then goes on.
bool td_ledger_withdraw(td_ledger *ledger, td_usage_question *question);
// Reads the meters for the last time, while the devices are still there.
void td_ledger_stop(td_ledger *ledger);
// Once the loop has run dry. Saves what is left.
void td_ledger_close(td_ledger *ledger);
