// Loaded executables, and who pays for them.
#pragma once

#include "server/base/key.h"
#include "server/base/place.h"
#include "server/base/table.h"

// What the log calls a program: the start of the SHA-256 of its bytes, in hexadecimal.
typedef struct td_program_label {
  char text[13];
} td_program_label;

typedef struct td_executable {
  size_t references;
  struct td_holding *holdings;
  size_t bytes;
  uint64_t run_bytes;          // A run's results and working memory.
  uint64_t outfeed_bytes;      // Its largest outfeed entry.
  uint64_t longest_run_ns;     // Of those that succeeded.
  uint64_t repeated_in_sweep;  // The last sweep for unobserved runs that spared a run of it.
  const td_place *place;
  td_program *program;
  td_key key;
  uint64_t next_touch_time;  // Until then, its files count as just used.
  UT_hash_handle hh;
} td_executable;

// Takes the program. NULL if there is no memory.
td_executable *td_executable_create(const td_place *place, td_program *program);
td_executable *td_executable_retain(td_executable *executable);
void td_executable_release(td_executable *executable);
// The room that holding it would still take in this account.
uint64_t td_executable_cost(const td_executable *executable, const td_memory *account);
// The references of handles and runs. It counts once against the limit of each user who has any.
TD_MUST_USE td_status td_executable_hold(td_executable *executable, td_memory *account);
void td_executable_let_go(td_executable *executable, const td_memory *account);
