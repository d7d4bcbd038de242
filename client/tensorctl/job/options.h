// The command line of tensorctl.
#pragma once

#include "core/cli/syntax.h"

typedef enum ctl_command {
  CTL_STATUS,
  CTL_RUN,
  CTL_BENCH,
  CTL_PROFILE,
  CTL_EXPLAIN,
  CTL_PUT,
  CTL_GET,
  CTL_LS,
  CTL_RM,
  CTL_FEED,
  CTL_PS,
  CTL_TOP,
  CTL_KILL,
  CTL_USAGE,
  CTL_COMMAND_COUNT
} ctl_command;

enum { CTL_DAY_SECONDS = 86400 };

typedef struct ctl_date {
  bool is_given;
  uint32_t day;  // As td_get_usage takes it.
} ctl_date;

typedef struct ctl_range {
  uint32_t first, count;
} ctl_range;

typedef struct ctl_options {
  const char *subject;   // The first operand: a program or a name. May be NULL.
  td_strings arguments;  // The operands after it.
  const char *server, *token_file, *device, *out, *queue, *trace, *graph;
  td_strings infeed, disabled_passes, shown_passes;
  uint64_t runs, count, days, replicas, partitions;
  ctl_date since, until;
  ctl_range weights;
  uint32_t compute_capability;
  double timeout_seconds;
  td_type type;
  bool json, lists_passes, tf32, shared, replace, memory_only, close;
} ctl_options;

// Its options fill a ctl_options, and its commands are in the order of ctl_command.
extern const td_syntax ctl_syntax;
