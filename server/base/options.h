// The command line of tensord.
#pragma once

#include <sys/types.h>

#include "devices/job/network.h"
#include "server/base/folder.h"
#include "server/base/log.h"

#define TD_MAX_LISTENERS 16

typedef struct td_address_list {
  size_t count;
  const char *items[TD_MAX_LISTENERS];
} td_address_list;

// Strings point into the arguments, the environment or the struct itself.
typedef struct td_options {
  enum { TD_SERVE, TD_ADD_TOKEN, TD_LIST_TOKENS, TD_REVOKE_TOKEN } command;
  const char *subject;  // Of a token command.
  td_address_list listen;
  const char *socket_group, *token_file, *state_dir, *cache_dir, *cpu, *metrics_address;
  uint64_t threads, memory_limit, gpu_memory_limit, cache_limit, cache_dir_limit;
  uint64_t user_memory_limit, user_gpu_memory_limit;  // 0 unless given.
  uint64_t max_connections, max_user_connections, peer_timeout;
  td_job_network job_network;
  uint64_t compile_workers, compile_memory_limit, compile_timeout, drain_timeout, slow_run_ms;
  const char *data_dir;      // NULL if there is no home.
  uint64_t user_disk_limit;  // 0 unless given.
  bool has_no_data_dir, is_data_dir_default;
  td_path default_data_dir;
  pid_t owner;  // Of a private server, or 0. It is not from the command line.
  td_level log_level;
  enum { TD_LOG_AS_TEXT, TD_LOG_AS_JSON } log_format;
  bool has_no_cache_dir, is_cache_dir_default, is_operator;
  const char *config;
  bool is_config_default;  // So it need not be there.
  td_path default_config;
  bool is_answered;  // It asked for help or the like, which has been printed.
  td_path default_cache_dir, default_state_dir;
} td_options;

// Fills in the defaults too.
TD_MUST_USE td_status td_options_parse(int count, char **arguments, td_options *options);
