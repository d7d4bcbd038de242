#include "server/state/user.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/arrays/block.h"

td_user *td_user_find(const td_service *service, const char *name) {
  td_user *user = NULL;
  HASH_FIND_STR(service->users, name, user);
  return user;
}

// A uid that has no name, or too long a one, goes by its number. The system may have to ask another host, so it is not
// asked about a user who is known.
td_status td_user_name_of(const td_service *service, uid_t uid, td_user_name *name) {
  for (const td_user *user = service->users; user; user = user->hh.next) {
    if (!user->has_uid || user->uid != uid) continue;
    *name = user->name;
    return NULL;
  }
  struct passwd entry, *found = NULL;
  char texts[16 << 10];
  int error = getpwuid_r(uid, &entry, texts, sizeof texts, &found);
  if (error && error != ENOENT) return td_error(TD_UNAVAILABLE, "cannot look up the uid %u: %s", uid, strerror(error));
  if (!found || snprintf(name->text, sizeof name->text, "%s", found->pw_name) >= (int)sizeof name->text) {
    snprintf(name->text, sizeof name->text, "%u", uid);
  }
  return NULL;
}

// By default a guest leaves a quarter to the others.
static uint64_t limit_in(const td_memory *whole, uint64_t given, bool owns_server) {
  if (given) return TD_MIN(given, whole->limit);
  return owns_server ? whole->limit : whole->limit / 4 * 3;
}

// By default a guest gets a quarter of the disk.
static uint64_t default_disk_limit(const td_service *service, bool owns_server) {
  if (service->options->user_disk_limit) return service->options->user_disk_limit;
  return owns_server || !service->store.capacity ? UINT64_MAX : service->store.capacity / 4;
}

// A limit may now be below what the user holds. That takes nothing away, but nothing more fits.
static void apply_settings(td_service *service, td_user *user, const td_settings *settings) {
  const td_options *options = service->options;
  uint64_t host = td_setting_or(settings, TD_SET_MEMORY, options->user_memory_limit),
           gpu = td_setting_or(settings, TD_SET_GPU_MEMORY, options->user_gpu_memory_limit);
  for (size_t i = 0; i < service->memory_count; i++) {
    user->accounts[i].limit = limit_in(&service->memories[i], i ? gpu : host, user->owns_server);
    service->memories[i].has_changed = true;
  }
  user->disk_limit = td_setting_or(settings, TD_SET_DISK, default_disk_limit(service, user->owns_server));
  user->share = (uint32_t)td_setting_or(settings, TD_SET_SHARE, TD_DEFAULT_SHARE);
}

// A user whose groups cannot be told keeps what it has. A new one goes without its groups' settings.
static void configure(td_service *service, td_user *user, bool is_new) {
  td_settings settings;
  td_status status = td_config_find(&service->config, user->name.text, &settings);
  if (!status || is_new) apply_settings(service, user, &settings);
  if (status) TD_LOG(TD_ERROR, "config", TD_LOG_TEXT("user", user->name.text), TD_LOG_STATUS(status));
  td_status_free(status);
}

void td_users_reconfigure(td_service *service) {
  const char *file = service->options->config;
  td_status status = td_config_load(&service->config, service->options);
  TD_LOG(status ? TD_ERROR : TD_INFO, "config", TD_LOG_TEXT("file", file),
         TD_LOG_COUNT("sections", service->config.sections.count), TD_LOG_STATUS(status));
  for (td_user *user = service->users; user && !status; user = user->hh.next) configure(service, user, false);
  td_status_free(status);
}

static void end_executors(td_user *user) {
  for (size_t i = 0; i < TD_MAX_DEVICES; i++) td_executor_close(&user->executors[i]);
}

void td_users_end_executors(td_service *service) {
  for (td_user *user = service->users; user; user = user->hh.next) end_executors(user);
}

static void free_user(td_user *user) {
  end_executors(user);
  free(user);
}

static td_status open_places(td_service *service, td_user *user) {
  for (size_t i = 0; i < service->device_count; i++) {
    user->places[i] = service->places[i];
    user->places[i].memory = &user->accounts[service->places[i].memory - service->memories];
    if (!user->owns_server) TD_TRY(td_executor_open(&user->executors[i], &service->hardware[i], &user->places[i]));
  }
  return NULL;
}

td_status td_user_get(td_service *service, const char *name, td_user **found) {
  if ((*found = td_user_find(service, name))) return NULL;
  td_user_name own;
  TD_TRY(td_user_name_of(service, geteuid(), &own));
  bool owns_server = strcmp(own.text, name) == 0;
  td_user *user = calloc(1, sizeof *user);
  if (!user) return td_out_of_memory();
  snprintf(user->name.text, sizeof user->name.text, "%s", name);
  user->owns_server = owns_server;
  for (size_t i = 0; i < service->memory_count; i++) {
    td_memory *whole = &service->memories[i];
    user->accounts[i] = (td_memory){0, user->name.text, whole->name, whole};
    user->accounts[i].host = user->accounts;
  }
  configure(service, user, true);
  td_status status = open_places(service, user);
  if (!status) HASH_ADD_STR(service->users, name.text, user);
  if (status || !TD_WAS_ADDED(user)) {
    free_user(user);
    return status ? status : td_out_of_memory();
  }
  *found = user;
  return NULL;
}

// So that the executors of a user who has left can end.
static void drop_spare_copies(td_user *user, uint32_t device_count) {
  for (const td_place *place = user->places; place < user->places + device_count; place++) {
    if (!td_place_is_trusted(place)) td_copies_drop_spare(place->memory, place->device);
  }
}

bool td_users_tidy(td_service *service) {
  static const char *const topics[TD_TOPIC_COUNT] = {"visits", "work", "changes", "failures", "faults"};
  bool is_needed = false;
  td_log_suppressed(&service->stranger_log_budget, NULL, "strangers");
  td_user *user = NULL, *next = NULL;
  HASH_ITER(hh, service->users, user, next) {
    if (!user->clients) drop_spare_copies(user, service->device_count);
    bool is_in_use = user->clients, lingers = user->has_figures || user->last_held[0];
    for (size_t i = 0; i < service->memory_count; i++) is_in_use |= td_memory_held(&user->accounts[i]) != 0;
    for (size_t i = 0; i < TD_TOPIC_COUNT; i++) {
      td_log_suppressed(&user->log_budgets[i], user->name.text, topics[i]);
      lingers |= user->log_budgets[i].spent_until > uv_hrtime();
    }
    for (size_t i = 0; i < service->device_count; i++) lingers |= td_executor_is_in_use(&user->executors[i]);
    is_needed |= lingers && !is_in_use;
    if (is_in_use || lingers) continue;
    HASH_DELETE(hh, service->users, user);
    free_user(user);
  }
  return is_needed;
}

void td_users_free(td_service *service) {
  td_users_tidy(service);
  while (service->users) {
    td_user *user = service->users;
    HASH_DELETE(hh, service->users, user);
    free_user(user);
  }
}
