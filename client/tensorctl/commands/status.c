// The status command.
#include <inttypes.h>
#include <string.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/text.h"

static json_t *status_json(td_arena *arena, const td_server_report *report) {
  const td_device_description *devices = report->devices;
  json_t *list = json_array();
  for (size_t i = 0; i < report->device_count; i++) {
    json_array_append_new(
        list, json_pack("{ss sI ss sI ss?}", "kind", devices[i].kind, "ordinal", (json_int_t)devices[i].ordinal,
                        "description", devices[i].description, "memory_limit", (json_int_t)devices[i].memory_limit,
                        "fault", devices[i].fault));
  }
#define COUNTER(name) #name, (json_int_t)report->name
  return json_pack(
      "{ss ss sb sf sI sI sI sI sI sI sI sI sI sI sI sI sI sb ss? sI so so}", "version", report->version, "user",
      td_plain_text(arena, report->user), "operator", report->is_operator, "uptime_seconds", report->uptime_seconds,
      COUNTER(clients), COUNTER(live_bytes), COUNTER(memory_limit), COUNTER(threads), COUNTER(runs), COUNTER(compiles),
      COUNTER(cache_hits), COUNTER(cache_entries), COUNTER(cache_bytes), COUNTER(library_calls),
      COUNTER(library_fallbacks), COUNTER(graph_hits), COUNTER(graph_misses), "stores_names", report->stores_names,
      "store_fault", report->store_fault ? td_plain_text(arena, report->store_fault) : NULL, COUNTER(disk_used),
      "disk_limit", report->disk_limit > INT64_MAX ? json_null() : json_integer((json_int_t)report->disk_limit),
      "devices", list);
#undef COUNTER
}

static void print_disk(td_arena *arena, td_text *text, const td_server_report *report) {
  if (!report->stores_names) {
    td_text_printf(arena, text, "disk     %s\n",
                   report->store_fault ? report->store_fault : "none: names are in memory only");
    return;
  }
  td_text_printf(arena, text, "disk     %s in your names", td_size(report->disk_used).text);
  if (report->disk_limit != UINT64_MAX) td_text_printf(arena, text, ", of %s", td_size(report->disk_limit).text);
  td_text_printf(arena, text, "\n");
}

static void print_status(td_arena *arena, const td_server_report *report) {
  const td_device_description *devices = report->devices;
  const double mib = 1 << 20;
  td_text text = {0};
  td_text_printf(arena, &text, "server   tensord %s, up %.0f s, %" PRIu32 " thread%s\nclients  %" PRIu32 "\n",
                 report->version, report->uptime_seconds, report->threads, report->threads == 1 ? "" : "s",
                 report->clients);
  td_text_printf(arena, &text, "user     %s%s\n", report->user, report->is_operator ? ", an operator" : "");
  td_text_printf(arena, &text, "memory   %.1f of %.0f MiB\nruns     %" PRIu64 "\n", (double)report->live_bytes / mib,
                 (double)report->memory_limit / mib, report->runs);
  td_text_printf(arena, &text, "cache    %" PRIu64 " hits, %" PRIu64 " compiles, %" PRIu64 " entries in %.1f MiB\n",
                 report->cache_hits, report->compiles, report->cache_entries, (double)report->cache_bytes / mib);
  print_disk(arena, &text, report);
  if (report->device_count && strcmp(devices[0].kind, "cuda") == 0) {
    td_text_printf(arena, &text, "library  %" PRIu64 " calls, %" PRIu64 " declined or failed\n", report->library_calls,
                   report->library_fallbacks);
    td_text_printf(arena, &text, "graphs   %" PRIu64 " hits, %" PRIu64 " misses\n", report->graph_hits,
                   report->graph_misses);
  }
  for (size_t i = 0; i < report->device_count; i++) {
    td_text_printf(arena, &text, "device   %s:%" PRIu32 ", %s\n", devices[i].kind, devices[i].ordinal,
                   devices[i].description);
    if (devices[i].fault) td_text_printf(arena, &text, "fault    %s\n", devices[i].fault);
  }
  td_write_escaped(stdout, text.items, text.count);
}

td_status ctl_status(ctl_job *job) {
  TD_TRY(ctl_connect(job));
  TD_TRY(td_get_server_report(job->session, &job->report));
  if (job->options->json) return ctl_print_json(status_json(&job->arena, job->report));
  print_status(&job->arena, job->report);
  return NULL;
}
