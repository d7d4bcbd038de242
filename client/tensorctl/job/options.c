#include "client/tensorctl/job/options.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "client/tensorctl/io/graphviz.h"
#include "core/base/limits.h"
#include "core/base/types.h"
#include "core/cli/values.h"
#include "core/wire/address.h"

enum { MOST_ROUNDS = 10000000 };

static td_status parse_address(td_given_option given) {
  *(const char **)given.field = given.text;
  return strcmp(given.text, TD_PRIVATE_ADDRESS) == 0 ? NULL : td_address_parse(given.text, &(td_address){0});
}

static td_status parse_date(td_given_option given) {
  struct tm date = {0};
  const char *end = strptime(given.text, "%Y-%m-%d", &date);
  int day_of_month = date.tm_mday;
  time_t seconds = timegm(&date);
  *(ctl_date *)given.field = (ctl_date){true, (uint32_t)(seconds / CTL_DAY_SECONDS)};
  if (end && !*end && seconds >= 0 && date.tm_mday == day_of_month) return NULL;
  return td_invalid("'%s' is not a date such as 2027-01-31", given.text);
}

static td_status parse_type(td_given_option given) {
  td_type type = *(td_type *)given.field = td_type_by_name(given.text, strlen(given.text));
  return td_type_size(type) ? NULL : td_invalid("'%s' is not an element type such as bf16 or f8e4m3fn", given.text);
}

static td_status parse_seconds(td_given_option given) {
  char *end = NULL;
  double seconds = *(double *)given.field = strtod(given.text, &end);
  return !*end && seconds > 0 && isfinite(seconds) ? NULL
                                                   : td_invalid("'%s' is not a number of seconds above 0", given.text);
}

static td_status parse_range(td_given_option given) {
  char *dash = NULL, *end = NULL;
  unsigned long first = strtoul(given.text, &dash, 10), last = strtoul(dash + (*dash == '-'), &end, 10);
  if (dash == given.text || *dash != '-' || end == dash + 1 || *end || first > last || last >= TD_MAX_NEW_PARTS)
    return td_invalid("'%s' is not a range of parameters such as 1-12", given.text);
  *(ctl_range *)given.field = (ctl_range){(uint32_t)first, (uint32_t)(last - first + 1)};
  return NULL;
}

static td_status parse_architecture(td_given_option given) {
  const char *digits = strncmp(given.text, "sm_", 3) == 0 ? given.text + 3 : "";
  uint32_t capability = *(uint32_t *)given.field = (uint32_t)strtoul(digits, NULL, 10);
  bool is_number = strlen(digits) <= 3 && !digits[strspn(digits, "0123456789")];
  return is_number && capability ? NULL : td_invalid("'%s' is not an architecture such as sm_80", given.text);
}

static td_status parse_picture(td_given_option given) {
  *(const char **)given.field = given.text;
  if (ctl_picture_format(given.text)) return NULL;
  return td_invalid("'%s' is not -, and does not end in .svg, .png, .pdf or .dot", given.text);
}

static const td_subcommand commands[CTL_COMMAND_COUNT] = {
    [CTL_STATUS] = {"status", "", "Says whether the server answers, and what it holds.", {"tensorctl status --json"}},
    [CTL_RUN] = {"run",
                 "PROGRAM [ARG.npy]...",
                 "Compiles a program, runs it once and prints the result.",
                 {"tensorctl run model.hlo weights.npy batch.npy",
                  "tensorctl run model.hlo weights.npy batch.npy --device cpu --out results"},
                 "PROGRAM is HLO text, an HloModuleProto, a StableHLO portable artifact or a serialized jax.export. It "
                 "takes one file for each array "
                 "of its parameters. An ARG written @NAME stands for the arrays of a published value. On several "
                 "devices, give the files once for all, or for each in turn."},
    [CTL_BENCH] = {"bench",
                   "PROGRAM [ARG.npy]...",
                   "Times a compile past every cache, and several runs.",
                   {"tensorctl bench model.hlo --runs 100 --json"},
                   "Without files it makes up the arguments."},
    [CTL_PROFILE] = {"profile",
                     "PROGRAM [ARG.npy]...",
                     "Shows the time and speed of each kernel.",
                     {"tensorctl profile model.hlo --trace trace.json"},
                     "Without files it makes up the arguments."},
    [CTL_EXPLAIN] = {"explain",
                     "PROGRAM",
                     "Shows a program's signature, kernels and memory, or its code after any pass.",
                     {"tensorctl explain model.hlo", "tensorctl explain model.hlo --passes",
                      "tensorctl explain model.hlo --after assembly", "tensorctl explain model.hlo --graph model.svg"},
                     "It compiles the program, and does not run it."},
    [CTL_PUT] = {"put",
                 "NAME FILE...",
                 "Publishes .npy, .npz or safetensors files under a name.",
                 {"tensorctl put weights weights.npy --shared", "tensorctl run model.hlo @weights batch.npy"},
                 "A FILE may also be the index of a sharded model, or its folder. Any number of clients can then use "
                 "the one copy. It stays until `rm`, or until the server stops."},
    [CTL_GET] = {"get",
                 "NAME [FILE]",
                 "Prints or saves a published value, or takes outfeed from a published queue.",
                 {"tensorctl get weights copy.safetensors"},
                 "FILE ends in .npy, .npz, .safetensors or .csv. Another user's name is "
                 "USER:NAME."},
    [CTL_LS] = {"ls",
                "[NAME]",
                "Lists what is published, or the arrays of a value.",
                {"tensorctl ls", "tensorctl ls weights"}},
    [CTL_RM] = {"rm",
                "NAME...",
                "Removes published names.",
                {"tensorctl rm weights"},
                "Clients keep what they have looked up."},
    [CTL_FEED] = {"feed",
                  "NAME [FILE.npy]...",
                  "Appends files to the infeed of a published queue.",
                  {"tensorctl feed batches batch.npy batch.npy --close"},
                  "Each file is one entry. The queue is made if it is missing, and `run --queue NAME` reads it."},
    [CTL_PS] = {"ps", "", "Lists your clients and their work.", {"tensorctl ps"}, "An operator sees everybody's."},
    [CTL_TOP] = {"top",
                 "",
                 "Shows the busiest clients and each user's memory, anew every second.",
                 {"tensorctl top --count 1"}},
    [CTL_KILL] = {"kill",
                  "CLIENT[:REQUEST]|USER...",
                  "Ends a client's connection, one of its requests, or all of a user's clients.",
                  {"tensorctl kill 12"},
                  "`ps` shows the numbers. Write user:NAME for a user whose name begins with a digit."},
    [CTL_USAGE] = {"usage",
                   "",
                   "Shows your compute, memory and compiles over a period.",
                   {"tensorctl usage --days 7", "tensorctl usage --since 2027-01-01 --until 2027-01-31 --json"},
                   "An operator sees everybody's. Days are in UTC."},
};

#define OF(command) (1U << CTL_##command)
#define COMPILING (OF(RUN) | OF(BENCH) | OF(PROFILE) | OF(EXPLAIN))
#define STORING (OF(PUT) | OF(FEED))
#define AT(field) offsetof(ctl_options, field)
static const td_option rows[] = {
    {"after", "PASS", OF(EXPLAIN), td_parse_repeated, AT(shown_passes),
     "print the program after this pass, or after `all`; may be repeated", .excludes = "passes graph json"},
    {"passes", NULL, OF(EXPLAIN), td_parse_flag, AT(lists_passes), "list the passes in order",
     .excludes = "graph json"},
    {"graph", "FILE", OF(EXPLAIN), parse_picture, AT(graph),
     "draw the kernels as .svg, .png or .pdf through Graphviz, or as .dot; - prints DOT", .excludes = "json"},
    {"gpu", "ARCH", OF(EXPLAIN), parse_architecture, AT(compute_capability),
     "compile for a GPU that need not be there, such as sm_80", .choices = "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100",
     .excludes = "device"},
    {"device", "NAME", COMPILING | STORING, td_parse_text, AT(device),
     "cuda, cpu or interpreter, with an optional :N, or a list such as :0-3,6 (default: the fastest)",
     .choices = "cuda cpu interpreter"},
    {"replicas", "N", COMPILING, td_parse_count, AT(replicas),
     "how many replicas to compile for (default: as the program says)", NULL, 1, TD_MAX_RANKS},
    {"partitions", "N", COMPILING, td_parse_count, AT(partitions), "how many partitions, likewise", NULL, 1,
     TD_MAX_RANKS},
    {"out", "DIR", OF(RUN) | OF(BENCH) | OF(GET), td_parse_text, AT(out),
     "write results to DIR/out0.npy, ... and outfeed to DIR/outfeed0.npy, ..., in place of earlier ones"},
    {"infeed", "FILE.npy", OF(RUN), td_parse_repeated, AT(infeed),
     "the next array for infeed, or with RANK: before it for one rank's; may be repeated"},
    {"queue", "NAME", OF(RUN), td_parse_text, AT(queue),
     "infeed and outfeed use this published queue, which is made if need be", .excludes = "infeed"},
    {"runs", "N", OF(BENCH) | OF(PROFILE), td_parse_count, AT(runs), "how many runs to time", "10", 1, MOST_ROUNDS},
    {"trace", "FILE", OF(PROFILE), td_parse_text, AT(trace), "write the fastest run as a trace that Perfetto opens"},
    {"json", NULL, OF(STATUS) | OF(BENCH) | OF(PROFILE) | OF(EXPLAIN) | OF(LS) | OF(PS) | OF(USAGE), td_parse_flag,
     AT(json), "print JSON"},
    {"disable-pass", "PASS", COMPILING, td_parse_repeated, AT(disabled_passes),
     "switch off an optimization that `explain --passes` lists; may be repeated"},
    {"weights", "FIRST-LAST", COMPILING, parse_range, AT(weights),
     "these parameters, counted from 0, are weights: the server keeps what it prepares from them"},
    {"tf32", NULL, COMPILING, td_parse_flag, AT(tf32),
     "on a GPU, f32 products use TF32 unless their precision is `highest`, as in JAX"},
    {"timeout", "SECONDS", COMPILING | OF(GET) | OF(FEED), parse_seconds, AT(timeout_seconds),
     "for the compile, each run, or each wait on a queue"},
    {"type", "TYPE", STORING, parse_type, AT(type), "of the .npy or .npz files, such as bf16, if NumPy lacks it"},
    {"shared", NULL, STORING, td_parse_flag, AT(shared), "other users may use it, as USER:NAME"},
    {"replace", NULL, STORING, td_parse_flag, AT(replace), "take the name from what has it now"},
    {"memory-only", NULL, STORING, td_parse_flag, AT(memory_only),
     "write nothing to the server's disk, so that a restart ends the name"},
    {"close", NULL, OF(FEED), td_parse_flag, AT(close), "no more entries will come"},
    {"count", "N", OF(GET) | OF(TOP), td_parse_count, AT(count),
     "how many entries to take (default: 1), or screens to show (default: no end)", NULL, 1, MOST_ROUNDS},
    {"days", "N", OF(USAGE), td_parse_count, AT(days), "how many days the period has", "30", 1, 100000,
     .excludes = "since"},
    {"since", "DATE", OF(USAGE), parse_date, AT(since), "the first day, as YYYY-MM-DD"},
    {"until", "DATE", OF(USAGE), parse_date, AT(until), "the last day (default: today)"},
    {"server", "ADDRESS", TD_EVERY_COMMAND, parse_address, AT(server),
     "unix:PATH, HOST:PORT or private (default: $TENSORD_SERVER)"},
    {"token-file", "FILE", TD_EVERY_COMMAND, td_parse_text, AT(token_file),
     "holds your token for a server on TCP (default: $TENSORD_TOKEN_FILE)"},
};

const td_syntax ctl_syntax = {
    {"tensorctl",
     "COMMAND ...",
     "Runs XLA programs on a tensord server.",
     {"tensorctl run model.hlo weights.npy batch.npy", "tensorctl help explain"},
     "With no server named, it uses your running server, or else the machine's service. If there is neither, the "
     "commands that take a PROGRAM start a private one, unless they use @NAME or --queue. Options may come anywhere."},
    "  TENSORD_SERVER       the default of --server\n"
    "  TENSORD_TOKEN_FILE   the default of --token-file\n"
    "  TENSORD_CLIENT_NAME  what `ps` and the log call this client\n"
    "  TENSORD_SERVER_UID   the uid of another user's server, whose unix socket is then believed\n",
    TD_COUNT(commands),
    TD_COUNT(rows),
    commands,
    rows};
