// A command at work.
#pragma once

#include <jansson.h>
#include <zip.h>

#include "client/tensorctl/io/draft.h"
#include "client/tensorctl/io/out_folder.h"
#include "client/tensorctl/io/tiling.h"
#include "client/tensorctl/job/options.h"
#include "core/base/literal.h"

// Whatever a command has put here is freed after it returns, however far it got.
typedef struct ctl_job {
  const ctl_options *options;
  td_arena arena;
  td_session *session;
  uint32_t device;  // The first, if there are several.
  td_ints devices;  // Those that --device lists. Once a program is placed, one for each of its ranks.
  td_handle program;
  td_program_info *info;
  const ctl_tiling *result_tilings;  // If the partitions' results are put together. Otherwise NULL.
  td_handles arguments;              // A row for each rank.
  td_server_report *report;
  td_published *published;
  td_published_list *names;
  td_client_list *clients, *earlier_clients;
  td_usage_list *usage;
  td_literal *literal;
  json_t *json;
  FILE *input;
  zip_t *archive;
  ctl_draft output;
  ctl_out_folder out;
  ctl_out_folder *rank_outs;  // In place of that, for a program: one for each rank. It has no path if it gets no file.
} ctl_job;

TD_MUST_USE td_status ctl_do_job(const ctl_options *options, td_status (*command)(ctl_job *job));
// Sets the session and the device.
TD_MUST_USE td_status ctl_connect(ctl_job *job);
// The same, where --device may list several. With `private_by_default`, starts a server if none is named or running.
TD_MUST_USE td_status ctl_connect_for_program(ctl_job *job, bool private_by_default);
// As --device takes it.
const char *ctl_device_name(ctl_job *job, uint32_t device);
