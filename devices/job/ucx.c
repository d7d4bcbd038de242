#include "devices/job/ucx.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/base/arena.h"

td_ucx_library td_ucx;
static td_status failure;

// UCX takes its settings from the environment, which is safe to change only before there are threads. Those with our
// prefix go before any that a cluster sets for its MPI. Those of a transport can have none.
#define PREFIX "TENSORD"
__attribute__((constructor)) static void configure(void) {
  static const char *const settings[][2] = {
      // It must leave the process's signals, allocator and log alone.
      {"UCX_ERROR_SIGNALS", ""},
      {"UCX_DEBUG_SIGNO", "0"},
      {"UCX_HANDLE_ERRORS", "none"},
      {"UCX_MEM_EVENTS", "n"},
      {"UCX_VFS_ENABLE", "n"},
      {"UCX_LOG_LEVEL", "fatal"},
      {"UCX_MODULES", "none"},
      // Only TCP goes through sockets.c, which keeps strangers out and picks the real interface.
      {PREFIX "_UCX_TLS", "tcp"},
      {PREFIX "_UCX_NET_DEVICES", "lo"},
      {PREFIX "_UCX_SOCKADDR_TLS_PRIORITY", ""},
      {"UCX_TCP_AF_PRIO", "inet"},
      {"UCX_TCP_CONN_NB", "n"},
      {"UCX_TCP_EP_BIND_SRC_ADDR", "no"},
      {"UCX_TCP_PREFER_DEFAULT", "n"},
      {"UCX_TCP_MAX_CONN_RETRIES", "3"},
      {"UCX_TCP_TX_SEG_SIZE", "40k"},
      {"UCX_TCP_RX_SEG_SIZE", "40k"},
      // The job has a pulse of its own, which also finds a member that has stopped.
      {PREFIX "_UCX_KEEPALIVE_INTERVAL", "inf"},
      {"UCX_TCP_KEEPIDLE", "inf"},
  };
  for (size_t i = 0; i < TD_COUNT(settings); i++) setenv(settings[i][0], settings[i][1], true);
}

td_status td_ucx_status(ucs_status_t result, const char *what) {
  return result == UCS_OK ? NULL : td_error(TD_UNAVAILABLE, "%s: %s", what, td_ucx.ucs_status_string(result));
}

static td_status find_functions(void) {
  void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
#define FIND(name) &&(td_ucx.name = (__typeof__(name) *)dlsym(library, #name))
  if (library TD_UCX_FUNCTIONS(FIND)) return NULL;
  return td_error(TD_FAILED_PRECONDITION, "jobs need UCX on the server's machine: %s", dlerror());
}

static td_status make_context(void) {
  ucp_config_t *config = NULL;
  TD_TRY(td_ucx_status(td_ucx.ucp_config_read(PREFIX, NULL, &config), "UCX cannot read its settings"));
  ucp_params_t wishes = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                         .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                         .mt_workers_shared = true};
  ucs_status_t result = td_ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wishes, config, &td_ucx.context);
  td_ucx.ucp_config_release(config);
  return td_ucx_status(result, "UCX cannot start");
}

static void load(void) {
  if (!(failure = find_functions())) failure = make_context();
}

td_status td_load_ucx(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return td_status_clone(failure);
}
