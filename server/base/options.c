#include "server/base/options.h"

#include <stdlib.h>
#include <uv.h>

#include "core/cli/command_line.h"
#include "core/cli/values.h"
#include "core/wire/address.h"
#include "server/base/machine.h"

#define MOST_BYTES (UINT64_C(1) << 60)

static td_status parse_address(td_given_option given) {
  *(const char **)given.field = given.text;
  return td_address_parse(given.text, &(td_address){0});
}

static td_status parse_listener(td_given_option given) {
  td_address_list *list = given.field;
  if (list->count == TD_MAX_LISTENERS) return td_invalid("at most %d addresses can be given", TD_MAX_LISTENERS);
  given.field = (void *)&list->items[list->count++];
  return parse_address(given);
}

static td_status parse_job_network(td_given_option given) {
  return td_job_network_parse(given.text, given.field);
}

static td_status parse_job_ports(td_given_option given) {
  return td_job_network_parse_ports(given.text, given.field);
}

static const td_subcommand commands[] = {
    [TD_SERVE] = {"", ""},
    [TD_ADD_TOKEN] = {"token add",
                      "USER",
                      "Prints a new token, which lets a user in over TCP.",
                      {"(umask 077; tensord token add alice > alice.token)"},
                      "Only its hash is kept. The user gives the file to tensorctl as --token-file, and to the library "
                      "or JAX as $TENSORD_TOKEN_FILE."},
    [TD_LIST_TOKENS] = {"token list", "", "Shows each token's id, date, role and user.", {"tensord token list"}},
    [TD_REVOKE_TOKEN] = {"token revoke",
                         "USER|ID",
                         "Removes a user's tokens, or one, and ends their connections.",
                         {"tensord token revoke alice"}},
};

enum { SERVE = 1 << TD_SERVE };
#define AT(field) offsetof(td_options, field)
static const td_option rows[] = {
    {"listen", "ADDRESS", SERVE, parse_listener, AT(listen),
     "unix:PATH, or HOST:PORT, which other hosts reach by TLS; may be repeated (default: a socket of this user's)"},
    {"socket-group", "GROUP", SERVE, td_parse_text, AT(socket_group), "let this group's users open the unix sockets"},
    {"state-dir", "DIR", TD_EVERY_COMMAND, td_parse_text, AT(state_dir),
     "holds users' tokens, the certificate and usage (default: ~/.local/state/tensord)"},
    {"config", "FILE", SERVE, td_parse_text, AT(config),
     "limits and shares of users and groups, read again on SIGHUP (default: ~/.config/tensord/limits.conf)"},
    {"token-file", "FILE", SERVE, td_parse_text, AT(token_file), "holds one more token, which TCP clients may share"},
    {"max-connections", "N", SERVE, td_parse_count, AT(max_connections), "connections in all", "4096", 1, 16384},
    {"max-user-connections", "N", SERVE, td_parse_count, AT(max_user_connections), "connections of each user", "2048",
     1, 16384},
    {"peer-timeout", "SECONDS", SERVE, td_parse_count, AT(peer_timeout),
     "until a TCP peer or a member of a job that answers nothing is dropped", "60", 1, 86400},
    {"job-network", "SUBNET", SERVE, parse_job_network, AT(job_network),
     "let jobs exchange data with other hosts there, unencrypted; such as 10.1.0.0/16 (default: no jobs)"},
    {"job-ports", "FIRST-LAST", SERVE, parse_job_ports, AT(job_network), "the TCP ports that jobs use, on all hosts",
     "7100-7355"},
    {"threads", "N", SERVE, td_parse_count, AT(threads), "compute threads (default: one for each usable core)", NULL, 1,
     1024},
    {"memory-limit", "BYTES", SERVE, td_parse_bytes, AT(memory_limit),
     "for clients' arrays, queues and runs (default: 3/4 of the machine's or the cgroup's)", NULL, 1, MOST_BYTES},
    {"gpu-memory-limit", "BYTES", SERVE, td_parse_bytes, AT(gpu_memory_limit),
     "the same on each GPU (default: --memory-limit if that is given; at most what the card has free)", NULL, 1,
     MOST_BYTES},
    {"user-memory-limit", "BYTES", SERVE, td_parse_bytes, AT(user_memory_limit),
     "for each user (default: 3/4 of --memory-limit, and all of it for the server's own user)", NULL, 1, MOST_BYTES},
    {"user-gpu-memory-limit", "BYTES", SERVE, td_parse_bytes, AT(user_gpu_memory_limit),
     "the same on each GPU (default: --user-memory-limit if that is given, or else likewise)", NULL, 1, MOST_BYTES},
    {"data-dir", "DIR", SERVE, td_parse_text, AT(data_dir),
     "keeps published names across restarts (default: data, in --state-dir)", .excludes = "no-data-dir"},
    {"no-data-dir", NULL, SERVE, td_parse_flag, AT(has_no_data_dir), "keep published names in memory only"},
    {"user-disk-limit", "BYTES", SERVE, td_parse_bytes, AT(user_disk_limit),
     "for each user's names there (default: 1/4 of the disk, and all of it for the server's own user)", NULL, 1,
     MOST_BYTES},
    {"cpu", "MODEL", SERVE, td_parse_text, AT(cpu),
     "generate code for an older level, such as x86-64-v3 (default: this CPU)"},
    {"cache-limit", "BYTES", SERVE, td_parse_bytes, AT(cache_limit), "for executables kept in memory", "256M", 0,
     MOST_BYTES},
    {"cache-dir", "DIR", SERVE, td_parse_text, AT(cache_dir),
     "keeps executables across restarts (default: ~/.cache/tensord)", .excludes = "no-cache-dir"},
    {"no-cache-dir", NULL, SERVE, td_parse_flag, AT(has_no_cache_dir), "keep no executables on disk"},
    {"cache-dir-limit", "BYTES", SERVE, td_parse_bytes, AT(cache_dir_limit), "for executables kept on disk", "2G", 1,
     MOST_BYTES},
    {"compile-workers", "N", SERVE, td_parse_count, AT(compile_workers),
     "compiles at a time (default: as --threads, from 2 to 8)", NULL, 1, 256},
    {"compile-memory-limit", "BYTES", SERVE, td_parse_bytes, AT(compile_memory_limit),
     "for one compile (default: half of the machine's or the cgroup's)", NULL, 1, MOST_BYTES},
    {"compile-timeout", "SECONDS", SERVE, td_parse_count, AT(compile_timeout), "for one compile", "600", 1, INT32_MAX},
    {"drain-timeout", "SECONDS", SERVE, td_parse_count, AT(drain_timeout), "how long work may go on after SIGTERM", "5",
     0, INT32_MAX},
    {"log-format", "FORMAT", SERVE, td_parse_choice, AT(log_format), "text or json, for the lines on standard error",
     "text", .choices = "text json"},
    {"log-level", "LEVEL", SERVE, td_parse_choice, AT(log_level),
     "debug, which shows every run, info, warning or error", "info", .choices = "debug info warning error"},
    {"slow-run", "MILLISECONDS", SERVE, td_parse_count, AT(slow_run_ms), "log the runs that take this long", "1000", 0,
     INT32_MAX},
    {"metrics-listen", "ADDRESS", SERVE, parse_address, AT(metrics_address),
     "serve /metrics and /healthz there, over HTTP"},
    {"operator", NULL, 1 << TD_ADD_TOKEN, td_parse_flag, AT(is_operator), "the token may see and end everybody's work"},
};

static const td_syntax syntax = {
    {"tensord",
     "[COMMAND]",
     "Compiles and runs XLA programs for many clients at once.",
     {"tensord", "tensord --listen unix:tensord.sock --memory-limit 8G --log-format json"},
     "Without a command it serves. It stays in the foreground, logs to standard error, and ends on SIGTERM or Ctrl-C. "
     "BYTES takes K, M, G or T, which are powers of 1024."},
    "  XDG_RUNTIME_DIR  holds the default socket (default: /tmp)\n"
    "  XDG_CONFIG_HOME  holds the default of --config (default: ~/.config)\n"
    "  XDG_CACHE_HOME   holds the default of --cache-dir (default: ~/.cache)\n"
    "  XDG_STATE_HOME   holds the default of --state-dir (default: ~/.local/state)\n",
    TD_COUNT(commands),
    TD_COUNT(rows),
    commands,
    rows};

static void fit_to_machine(td_options *options) {
  td_machine machine = {uv_available_parallelism(), uv_get_total_memory()};
  td_machine_limit(&machine, "/proc/self/cgroup", "/sys/fs/cgroup");
  uint64_t memory = machine.memory_bytes;
  if (!options->threads) options->threads = machine.cores;
  if (!options->user_gpu_memory_limit) options->user_gpu_memory_limit = options->user_memory_limit;
  if (!options->gpu_memory_limit)
    options->gpu_memory_limit = options->memory_limit ? options->memory_limit : MOST_BYTES;
  if (!options->memory_limit) options->memory_limit = memory / 4 * 3;
  if (!options->compile_memory_limit) options->compile_memory_limit = memory / 2;
  if (!options->compile_workers) options->compile_workers = TD_MIN(TD_MAX(options->threads, 2), 8);
  uint64_t wanted = options->max_connections;
  options->max_connections = td_limit_connections(wanted, options->compile_workers).clients;
  if (options->max_connections < wanted) {
    options->max_user_connections = TD_MAX(options->max_user_connections * options->max_connections / wanted, 1);
  }
}

// As the XDG Base Directory Specification has it. NULL if there is no home.
static const char *find_folder(const char *variable, const char *in_home, td_path *path) {
  const char *base = getenv(variable), *home = getenv("HOME");
  bool is_set = base && base[0] == '/';
  if (!is_set && !(home && home[0])) return NULL;
  *path = td_path_in(is_set ? base : td_path_in(home, in_home).text, "tensord");
  return path->text;
}

static void choose_folders(td_options *options) {
  options->is_cache_dir_default = !options->cache_dir && !options->has_no_cache_dir;
  if (options->is_cache_dir_default) {
    options->cache_dir = find_folder("XDG_CACHE_HOME", ".cache", &options->default_cache_dir);
  }
  if (!options->state_dir)
    options->state_dir = find_folder("XDG_STATE_HOME", ".local/state", &options->default_state_dir);
  options->is_data_dir_default = !options->data_dir;
  if (!options->data_dir && options->state_dir) {
    options->default_data_dir = td_path_in(options->state_dir, "data");
    options->data_dir = options->default_data_dir.text;
  }
}

static void choose_config(td_options *options) {
  td_path folder;
  options->is_config_default = !options->config;
  if (options->config || !find_folder("XDG_CONFIG_HOME", ".config", &folder)) return;
  options->default_config = td_path_in(folder.text, "limits.conf");
  options->config = options->default_config.text;
}

td_status td_options_parse(int count, char **arguments, td_options *options) {
  *options = (td_options){0};
  td_arena arena = {0};
  td_invocation invocation;
  td_status status = td_read_command_line(&arena, &syntax, count, arguments, options, &invocation);
  options->is_answered = invocation.is_answered;
  options->command = invocation.command;
  options->subject = invocation.operands.count ? invocation.operands.items[0] : NULL;
  td_arena_free(&arena);
  fit_to_machine(options);
  choose_folders(options);
  choose_config(options);
  return status;
}
