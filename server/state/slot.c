#include "server/state/slot.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/handle_table.h"
#include "core/base/plain_text.h"

td_memory *td_client_account_for(const td_client *client, const td_executable *executable) {
  return client->user->places[executable->place - client->service->places].memory;
}

static size_t error_bytes(td_status error) {
  return error ? strlen(td_status_message(error)) : 0;
}

static size_t function_bytes(const td_slot *slot) {
  return slot->function ? strlen(slot->function) : 0;
}

static void count_orphan(const td_slot *slot, bool is_added) {
  if (!slot->is_orphan || !slot->value) return;
  __uint128_t *sum = &slot->client->lanes[slot->device].orphan_bytes;
  *sum = is_added ? *sum + slot->value->cost : *sum - slot->value->cost;
}

void td_slot_set_value(td_slot *slot, td_value *value) {
  if (!slot) return;
  if (value) slot->client->value_bytes += td_value_retain(value)->bytes;
  if (slot->value) slot->client->value_bytes -= slot->value->bytes;
  count_orphan(slot, false);
  td_value_release(slot->value);
  slot->value = value;
  count_orphan(slot, true);
}

td_status td_slot_name_function(td_slot *slot, const char *name) {
  if (!name[0]) return NULL;
  td_arena *scratch = &slot->client->service->scratch;
  slot->function = strdup(td_plain_text(scratch, td_arena_printf(scratch, "%.*s", TD_MAX_PROGRAM_NAME_BYTES, name)));
  td_memory_charge(td_client_account(slot->client), TD_RECORDS, function_bytes(slot));
  return slot->function ? NULL : td_out_of_memory();
}

// A pipeline can copy one error to a million handles, so a long message is cut if there is no room for it.
void td_slot_fail(td_slot *slot, td_status error) {
  td_memory *account = td_client_account(slot->client);
  td_status no_room = td_memory_check_records(account, error_bytes(error), "an error");
  slot->error = no_room ? td_error(td_status_code(error), "%.200s", td_status_message(error)) : td_status_clone(error);
  td_status_free(no_room);
  td_memory_charge(account, TD_RECORDS, error_bytes(slot->error));
  td_slot_set_value(slot, NULL);
}

void td_slot_release(td_slot *slot) {
  if (!slot || --slot->references) return;
  if (slot->maker) slot->leave_maker(slot);
  td_slot_set_value(slot, NULL);
  if (slot->executable) td_executable_let_go(slot->executable, td_client_account_for(slot->client, slot->executable));
  td_memory_refund(td_client_account(slot->client), TD_RECORDS,
                   sizeof *slot + error_bytes(slot->error) + function_bytes(slot));
  free(slot->function);
  td_status_free(slot->error);
  free(slot);
}

td_slot *td_slot_find(const td_client *client, uint64_t handle) {
  td_slot *slot = NULL;
  TD_FIND_HANDLE(client->handles, handle, slot);
  return slot;
}

td_status td_slot_create(td_client *client, uint64_t handle, td_slot **created) {
  if (td_slot_find(client, handle)) return td_error(TD_ALREADY_EXISTS, "handle %" PRIu64 " is in use", handle);
  if (HASH_COUNT(client->handles) >= TD_MAX_HANDLES) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a connection can have at most %d handles", TD_MAX_HANDLES);
  }
  TD_TRY(td_memory_check_records(td_client_account(client), sizeof(td_slot), "a handle"));
  td_slot *slot = malloc(sizeof *slot);
  if (!slot) return td_out_of_memory();
  *slot = (td_slot){.handle = handle, .references = 1, .client = client};
  TD_ADD_HANDLE(client->handles, slot);
  if (!TD_WAS_ADDED(slot)) {
    free(slot);
    return td_out_of_memory();
  }
  td_memory_charge(td_client_account(client), TD_RECORDS, sizeof *slot);
  *created = slot;
  return NULL;
}

bool td_client_unregister(td_client *client, uint64_t handle) {
  td_slot *slot = td_slot_find(client, handle);
  if (!slot) return false;
  HASH_DELETE(hh, client->handles, slot);
  slot->is_orphan = true;
  count_orphan(slot, true);
  td_slot_release(slot);
  return true;
}

td_status td_unknown_handle(const td_client *client, uint64_t handle) {
  if (td_refused_covers(&client->refused, handle)) {
    return td_status_prefix(td_status_clone(client->refused.cause), "handle %" PRIu64 " could not be made", handle);
  }
  if (td_client_has_lost(client, handle)) {
    return td_error(TD_DATA_LOSS,
                    "the server restarted, and this array (handle %" PRIu64
                    ") was lost: only programs and arrays that were looked up by name come back",
                    handle);
  }
  return td_error(TD_NOT_FOUND, "handle %" PRIu64 " is unknown: it was never made, or has been freed or donated",
                  handle);
}
