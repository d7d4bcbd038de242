#include "server/state/names.h"

#include <stdlib.h>
#include <string.h>

td_name *td_name_find(const td_user *user, const char *text) {
  td_name *name = NULL;
  if (user) HASH_FIND_STR(user->names, text, name);
  return name;
}

static char *keep_text(char **room, const char *text) {
  char *kept = *room;
  *room = stpcpy(kept, text) + 1;
  return kept;
}

td_status td_name_create(td_user *user, const Td__Publish *call, td_name **draft) {
  size_t bytes = sizeof(td_name) + strlen(call->name) + strlen(call->metadata) + 2;
  for (size_t i = 0; i < call->n_leaf_names; i++) bytes += sizeof(char *) + strlen(call->leaf_names[i]) + 1;
  TD_TRY(td_memory_check(&user->accounts[0], bytes, "the name"));
  td_name *name = *draft = malloc(bytes);
  if (!name) return td_out_of_memory();
  td_memory_charge(&user->accounts[0], TD_OVERHEAD, bytes);
  *name = (td_name){.user = user,
                    .bytes = bytes,
                    .is_shared = call->shared,
                    .leaf_names = (char **)(name + 1),
                    .leaf_name_count = call->n_leaf_names};
  char *room = (char *)(name->leaf_names + call->n_leaf_names);
  name->text = keep_text(&room, call->name);
  name->metadata = keep_text(&room, call->metadata);
  for (size_t i = 0; i < call->n_leaf_names; i++) name->leaf_names[i] = keep_text(&room, call->leaf_names[i]);
  return NULL;
}

td_status td_name_add(td_service *service, td_name *name) {
  td_name *old = td_name_find(name->user, name->text);
  HASH_ADD_KEYPTR(hh, name->user->names, name->text, strlen(name->text), name);
  if (!TD_WAS_ADDED(name)) return td_out_of_memory();
  if (old) td_name_remove(service, old);
  name->number = ++service->names_ever;
  name->time = uv_hrtime();
  DL_APPEND(service->names, name);
  return NULL;
}

void td_name_free(td_name *name) {
  td_value_release(name->value);
  if (name->queue) td_queue_release(name->queue);
  td_memory_refund(&name->user->accounts[0], TD_OVERHEAD, name->bytes);
  free(name);
}

void td_name_remove(td_service *service, td_name *name) {
  HASH_DELETE(hh, name->user->names, name);
  DL_DELETE(service->names, name);
  td_name_free(name);
}

void td_names_free(td_service *service) {
  while (service->names) td_name_remove(service, service->names);
}
