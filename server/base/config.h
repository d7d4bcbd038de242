// The file of --config, which gives users and groups their limits.
#pragma once

#include "server/base/options.h"

#define TD_DEFAULT_SHARE 100
#define TD_MAX_SHARE 10000

typedef enum td_setting { TD_SET_MEMORY, TD_SET_GPU_MEMORY, TD_SET_DISK, TD_SET_SHARE, TD_SETTING_COUNT } td_setting;

typedef struct td_settings {
  bool is_given[TD_SETTING_COUNT];
  uint64_t values[TD_SETTING_COUNT];
} td_settings;

typedef struct td_config_section {
  enum { TD_FOR_USER, TD_FOR_GROUP, TD_FOR_ALL } kind;  // An earlier kind overrides a later one.
  const char *name;
  gid_t group;
  td_settings settings;
} td_config_section;

// Zero-initialize for one that gives nothing.
typedef struct td_config {
  td_arena arena;
  TD_VECTOR(td_config_section) sections;
} td_config;

// Replaces `*config`, which a failure leaves as it was.
TD_MUST_USE td_status td_config_load(td_config *config, const td_options *options);
// Fails if the system cannot say which groups the user is in. `*settings` then has what does not depend on them.
TD_MUST_USE td_status td_config_find(const td_config *config, const char *user, td_settings *settings);
void td_config_free(td_config *config);

static inline uint64_t td_setting_or(const td_settings *settings, td_setting setting, uint64_t otherwise) {
  return settings->is_given[setting] ? settings->values[setting] : otherwise;
}
