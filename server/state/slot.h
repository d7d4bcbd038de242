// A client's handles.
#pragma once

#include "server/arrays/value.h"
#include "server/compile/executable.h"
#include "server/state/client.h"

// What a handle names: a value or an executable that may not be there yet.
typedef struct td_slot {
  uint64_t handle;
  size_t references;  // The handle's, and those of the requests that take it.
  td_client *client;
  bool is_executable;
  bool is_orphan;  // Its handle has been freed.
  uint32_t device;
  // Set while it is pending. The maker holds no reference, so a result that nobody wants is freed at once.
  td_request *maker;
  struct td_slot **output;  // Where the maker has it.
  void (*leave_maker)(struct td_slot *slot);
  // A run sets the value when it goes to its device. Until it is no longer pending, only later runs may use that.
  td_value *value;
  td_executable *executable;
  td_status error;
  bool was_cache_hit;
  double compile_ms;
  td_program_label program;
  char *function;  // What the client calls the executable, or NULL.
  td_waiters waiters;
  UT_hash_handle hh;
} td_slot;

// NULL if there is no such handle.
td_slot *td_slot_find(const td_client *client, uint64_t handle);
// Makes a handle that holds nothing yet.
TD_MUST_USE td_status td_slot_create(td_client *client, uint64_t handle, td_slot **slot);
// Accepts NULL.
void td_slot_release(td_slot *slot);

// Retains the value. Either may be NULL.
void td_slot_set_value(td_slot *slot, td_value *value);
// Keeps a copy, which is plain text and not too long.
TD_MUST_USE td_status td_slot_name_function(td_slot *slot, const char *name);
// Makes the slot hold a copy of the error in place of its value.
void td_slot_fail(td_slot *slot, td_status error);
// The account that an executable in this client's hands is charged to.
td_memory *td_client_account_for(const td_client *client, const td_executable *executable);
// False if there is no such handle.
bool td_client_unregister(td_client *client, uint64_t handle);
// For a handle that is not there: whether that is because the server has restarted.
static inline bool td_client_has_lost(const td_client *client, uint64_t handle) {
  return handle && handle <= client->last_lost_handle;
}
TD_MUST_USE td_status td_unknown_handle(const td_client *client, uint64_t handle);
