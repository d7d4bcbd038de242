#include "server/state/loss.h"

#include "server/state/names.h"
#include "server/state/reset.h"

static bool has_bytes(const td_block *block) {
  if (td_block_is_backed(block)) return true;
  // Nobody vouches for the other copies of a published one.
  const td_copy *copy = block->was_published ? NULL : block->copies;
  while (copy && copy->is_arriving) copy = copy->next_of_block;
  return copy != NULL;
}

static void lose_copies(td_memory *account, const td_device *device, td_status cause) {
  // The pins keep the list whole while blocks lose their other copies too.
  for (td_copy *copy = td_copy_pin(account->copies), *next; copy; copy = next) {
    next = td_copy_pin(copy->next);
    bool was_needed = !copy->is_dropped && !copy->is_arriving && !td_copy_is_spare(copy);
    if (copy->device == device) {
      td_copy_fail(copy, cause);
      if (was_needed && !has_bytes(copy->block)) td_block_lose(copy->block, cause);
    }
    td_copy_unpin(copy);
  }
}

static void fail_lost_handles(td_client *client, uint32_t number, td_status cause) {
  for (td_slot *slot = client->handles; slot; slot = slot->hh.next) {
    if (slot->value && slot->value->place->number == number && td_value_find_loss(slot->value))
      td_slot_fail(slot, cause);
  }
}

static void drop_lost_names(td_service *service, uint32_t number) {
  for (td_name *name = service->names, *next; name; name = next) {
    next = name->next;
    if (name->device != number || !name->value || !td_value_find_loss(name->value)) continue;
    if (name->file) {
      td_name_release_value(name);
      continue;
    }
    TD_LOG(TD_WARNING, "unpublish", TD_LOG_TEXT("owner", name->user->name.text), TD_LOG_TEXT("published", name->text),
           TD_LOG_TEXT("message", "lost with its device"));
    td_name_remove(service, name);
  }
}

static bool is_used(const td_service *service, const td_device *device, uint32_t number) {
  const td_user *user = service->users;
  while (user && user->places[number].device != device) user = user->hh.next;
  return user || service->places[number].device == device;
}

void td_service_lose_buffers(td_service *service, const td_device *device, td_status cause) {
  uint32_t number = 0;
  while (number < service->device_count && !is_used(service, device, number)) number++;
  if (number == service->device_count) return;
  for (td_user *user = service->users; user; user = user->hh.next)
    lose_copies(user->places[number].memory, device, cause);
  for (td_client *client = service->clients; client; client = client->next) {
    for (uint32_t i = 0; i < client->device_count; i++) {
      if (client->lanes[i].place->device == device) td_client_fail_requests(client, i, NULL, cause);
    }
    fail_lost_handles(client, number, cause);
  }
  drop_lost_names(service, number);
}
