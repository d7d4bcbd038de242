// The plugin's table of functions.
#include <pthread.h>

#include "client/pjrt/calls.h"
#include "client/pjrt/error.h"
#include "client/pjrt/extensions.h"
#include "core/base/arena.h"
#include "core/base/limits.h"

// ---- Answers that never vary ----

#define ANSWER(function, Args, ...)            \
  td_status function(__typeof__(Args) *args) { \
    args->out = __VA_ARGS__;                   \
    return NULL;                               \
  }

ANSWER(pjrt_answer_false, pjrt_bool_args, false)
ANSWER(pjrt_answer_empty, pjrt_list_args, (pjrt_list){NULL, 0})

td_status pjrt_do_nothing(pjrt_head *args) {
  (void)args;
  return NULL;
}

// JAX writes programs in this version of StableHLO, or in its own if that is older.
td_status pjrt_plugin_attributes(pjrt_attributes_args *args) {
  static const char version_name[] = "stablehlo_current_version", copies_name[] = "supports_cross_host_transfers";
  static const int64_t version[] = {TD_MAX_STABLEHLO_VERSION};
  static const pjrt_named_value attributes[] = {
      {{sizeof *attributes},
       {version_name, sizeof version_name - 1},
       PJRT_INT64_LIST,
       .list = version,
       TD_COUNT(version)},
      {{sizeof *attributes}, {copies_name, sizeof copies_name - 1}, PJRT_BOOL, .truth = true, 1}};
  args->out = (pjrt_list){attributes, TD_COUNT(attributes)};
  return NULL;
}

// ---- The table ----

#define CALL(slot, function, Args)             \
  static pjrt_error *call_##slot(void *args) { \
    return pjrt_error_from(function(args));    \
  }
#define LACK(slot, reason)                                      \
  static pjrt_error *call_##slot(void *args) {                  \
    (void)args;                                                 \
    return pjrt_error_from(td_error(TD_UNIMPLEMENTED, reason)); \
  }
#include "client/pjrt/calls.def"
#undef CALL
#undef LACK

static pjrt_error *call_unknown(void *args) {
  (void)args;
  return pjrt_error_from(td_error(TD_UNIMPLEMENTED, "tensord does not offer this call of PJRT"));
}

static pjrt_api api = {{sizeof api, &pjrt_extensions}, {{sizeof api.version}, PJRT_MAJOR, PJRT_MINOR}};

static void fill_table(void) {
  for (size_t i = 0; i < PJRT_SLOTS; i++) api.slots[i] = call_unknown;
#define CALL(slot, ...) api.slots[slot] = call_##slot;
#define LACK CALL
#include "client/pjrt/calls.def"  // NOLINT(readability-duplicate-include)
}

TD_API const pjrt_api *GetPjrtApi(void);
const pjrt_api *GetPjrtApi(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_table);
  return &api;
}
