#include "server/access.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/net/certificate.h"
#include "server/state/client.h"

enum {
  // No watch sees every swapped link, replaced folder or change from another host, so the files are read this often.
  LOOK_MS = 250,
  // A file that is being rewritten or moved into place is missing or empty for less than this.
  GRACE_MS = 400,
};

// NULL if there is none that this user can see.
static const char *state_folder(const td_access *access) {
  const char *folder = access->service->options->state_dir;
  return folder && faccessat(AT_FDCWD, folder, F_OK, AT_EACCESS) == 0 ? folder : NULL;
}

// ---- Noticing changes ----

// Times are left out, since two changes can have the same one. A failure to hash leaves a state that differs too.
static void add_file(td_key *state, const char *path) {
  struct stat about = {0};
  int file = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
  uint64_t facts[] = {about.st_ino, about.st_uid, about.st_gid, about.st_mode, file >= 0};
  char piece[16 << 10];
  ssize_t bytes = 0;
  do {
    td_status_free(TD_KEY_OF(state, {state, sizeof *state}, {facts, sizeof facts}, {piece, (size_t)bytes}));
  } while (file >= 0 && (bytes = read(file, piece, sizeof piece)) > 0);
  if (file >= 0) close(file);
}

static td_key find_state(const td_access *access, td_access_part part) {
  const td_options *options = access->service->options;
  td_key state = {0};
  if (part == TD_SHARED_TOKEN && access->follows_token_file) add_file(&state, options->token_file);
  if (part == TD_SHARED_TOKEN || !options->state_dir) return state;
  add_file(&state, options->state_dir);
  add_file(&state, td_path_in(options->state_dir, part == TD_CERTIFICATE ? TD_CERTIFICATE_FILE : TD_TOKENS_FILE).text);
  if (part == TD_CERTIFICATE) add_file(&state, td_path_in(options->state_dir, TD_KEY_FILE).text);
  return state;
}

// ---- Loading ----

static td_status load_certificate(td_access *access) {
  const char *folder = state_folder(access);
  SSL_CTX *context = NULL;
  if (folder) TD_TRY(td_certificate_load(folder, geteuid(), &context));
  if (!context && access->connections->tls && !access->has_certificate) return NULL;
  bool is_stored = context != NULL;
  if (!is_stored) TD_TRY(td_certificate_improvise(&context));
  access->has_certificate = is_stored;
  SSL_CTX_free(access->connections->tls);
  access->connections->tls = context;
  return NULL;
}

static td_status load_state_tokens(td_access *access) {
  const char *folder = state_folder(access);
  td_tokens_free(&access->service->tokens);
  return folder ? td_tokens_load(&access->service->tokens, folder, geteuid()) : NULL;
}

static td_status load_shared_token(td_access *access) {
  if (!access->follows_token_file) return NULL;
  return td_tokens_read_shared(&access->service->tokens, access->service->options->token_file, false);
}

// The state is found first, so a change during the load is seen the next time.
static td_status load(td_access *access, td_access_part part, td_key state) {
  static td_status (*const loaders[TD_ACCESS_PARTS])(td_access *) = {load_certificate, load_state_tokens,
                                                                     load_shared_token};
  access->sources[part].state = state;
  return loaders[part](access);
}

static void reload(td_access *access, td_access_part part, td_key state) {
  td_service *service = access->service;
  td_access_source *source = &access->sources[part];
  td_status status = load(access, part, state), earlier = source->failure;
  const char *event = part == TD_CERTIFICATE ? "certificate" : "tokens";
  if (status && (!earlier || strcmp(td_status_message(status), td_status_message(earlier)) != 0)) {
    TD_LOG(TD_ERROR, event, TD_LOG_STATUS(status));
  } else if (!status && part == TD_STATE_TOKENS) {
    TD_LOG(TD_INFO, event, TD_LOG_COUNT("count", service->tokens.count));
  } else if (!status && part == TD_SHARED_TOKEN && access->follows_token_file) {
    TD_LOG(TD_INFO, event, TD_LOG_TEXT("message", "--token-file was read again"));
  }
  td_status_free(earlier);
  source->failure = status;
  bool is_gone = part == TD_SHARED_TOKEN ? !service->tokens.has_shared : !service->tokens.has_file;
  if (is_gone && !source->is_gone) source->gone_since = uv_now(service->loop);
  source->is_gone = is_gone;
  service->are_tokens_unreadable = access->sources[TD_STATE_TOKENS].failure || access->sources[TD_SHARED_TOKEN].failure;
}

// ---- Ending connections ----

// Whether the lack of a token may be a passing state of its file. Spoiling --token-file is a way to revoke its one
// token, but a slip in tokens.json should not end everybody's work.
static bool is_in_doubt(const td_access *access, td_access_part part) {
  const td_access_source *source = &access->sources[part];
  if (source->failure && (part == TD_STATE_TOKENS || td_status_code(source->failure) == TD_RESOURCE_EXHAUSTED)) {
    return true;
  }
  return source->is_gone && uv_now(access->service->loop) - source->gone_since < GRACE_MS;
}

static void drop_revoked(td_access *access) {
  access->spares_clients = false;
  for (td_client *client = access->service->clients; client; client = client->next) {
    if (!client->user || !client->peer.is_tcp) continue;
    const char *user = client->user->name.text;
    const td_grant *grant = td_tokens_find(&access->service->tokens, &client->token);
    if (grant && grant->is_operator == client->is_operator && strcmp(grant->user.text, user) == 0) continue;
    if (is_in_doubt(access, strcmp(user, TD_SHARED_TOKEN_USER) == 0 ? TD_SHARED_TOKEN : TD_STATE_TOKENS)) {
      access->spares_clients = true;
    } else {
      td_connection_close(&client->connection, td_error(TD_UNAUTHENTICATED, "the token has been revoked"));
    }
  }
}

// ---- Keeping up ----

typedef enum selection { CHANGED, CHANGED_OR_FAILED, ALL } selection;

static void update(td_access *access, selection which) {
  bool has_loaded = false;
  for (td_access_part part = 0; part < TD_ACCESS_PARTS; part++) {
    const td_access_source *source = &access->sources[part];
    td_key state = find_state(access, part);
    bool is_due = which == ALL || (which == CHANGED_OR_FAILED && source->failure);
    if (!is_due && memcmp(&state, &source->state, sizeof state) == 0) continue;
    reload(access, part, state);
    has_loaded = true;
  }
  if (has_loaded || (access->spares_clients && which != CHANGED)) drop_revoked(access);
}

void td_access_update(td_access *access) {
  update(access, CHANGED);
}

void td_access_reload(td_access *access) {
  if (access->service) update(access, ALL);
}

// Other files of the folder, a log among them, may change all the time.
static void on_change(uv_fs_event_t *watcher, const char *file, int events, int result) {
  (void)result;
  if (!file || events & UV_RENAME || strcmp(file, TD_TOKENS_FILE) == 0) update((td_access *)watcher, CHANGED);
}

// It only makes the usual changes take effect sooner, so its failure is no error. A watch stays with the folder that
// was there when it began.
static void watch(td_access *access) {
  const char *folder = access->service->options->state_dir;
  struct stat about;
  if (!folder || stat(folder, &about) != 0 || about.st_ino == access->watched_inode) return;
  access->watched_inode = about.st_ino;
  uv_fs_event_stop(&access->watcher);
  uv_fs_event_start(&access->watcher, on_change, folder, 0);
}

static void on_timer(uv_timer_t *timer) {
  td_access *access = TD_CONTAINER(timer, td_access, timer);
  watch(access);
  update(access, CHANGED_OR_FAILED);
}

static td_status begin(td_access *access) {
  td_service *service = access->service;
  struct stat about;
  const char *token_file = service->options->token_file;
  access->follows_token_file = token_file && stat(token_file, &about) == 0 && S_ISREG(about.st_mode);
  uv_fs_event_init(service->loop, &access->watcher);
  uv_timer_init(service->loop, &access->timer);
  uv_timer_start(&access->timer, on_timer, LOOK_MS, LOOK_MS);
  watch(access);
  for (td_access_part part = 0; part < TD_ACCESS_PARTS; part++) TD_TRY(load(access, part, find_state(access, part)));
  return NULL;
}

td_status td_access_start(td_access *access, td_service *service, td_connections *connections,
                          const td_listener *listener) {
  if (!access->service) {
    *access = (td_access){.service = service, .connections = connections};
    TD_TRY(begin(access));
  }
  if (!service->tokens.has_file && !service->tokens.has_shared) {
    return td_invalid(
        "listening on %s needs a token, since others can reach a TCP port: make one with "
        "`tensord token add USER`, or give --token-file",
        listener->address.text);
  }
  if (!listener->is_remote || access->has_certificate) return NULL;
  return td_invalid(
      "listening on %s needs a certificate for TLS, since it is not loopback: `tensord token add USER` "
      "makes one",
      listener->address.text);
}

void td_access_free(td_access *access) {
  if (!access->service) return;
  for (size_t i = 0; i < TD_ACCESS_PARTS; i++) td_status_free(access->sources[i].failure);
  SSL_CTX_free(access->connections->tls);
  td_tokens_free(&access->service->tokens);
}
