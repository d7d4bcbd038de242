// The profile command: a table of where a program's time goes, and a trace for Perfetto.
#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/text.h"
#include "client/tensorctl/job/arguments.h"
#include "client/tensorctl/job/execute.h"
#include "client/tensorctl/job/program.h"
#include "client/tensorctl/job/results.h"
#include "core/base/plain_text.h"

// Of the tables that come back. See Compile.profile in service.proto.
enum { CALLS, NS, LIBRARY_CALLS };

// A kernel or a copy of the plan. Figures are for one run of the program.
typedef struct step {
  double flops, bytes;  // Of one call.
  const char *ops;
  const char *library;  // That it is meant for, or NULL.
  uint64_t calls, ns, library_calls;
} step;

typedef struct profile {
  size_t step_count, event_count, column_count;
  step *steps;
  const uint64_t (*events)[2];
  uint64_t ns;
} profile;

static td_status read_steps(ctl_job *job, profile *p) {
  const td_pass_dump *dump = ctl_find_dump(job, "profile");
  const td_shape *result = &job->info->result;
  if (!dump || result->tuple_size != 3 || result->elements[1].rank != 2 || result->elements[1].dims[0] < 1 ||
      result->elements[1].dims[1] <= NS)
    return td_error(TD_INTERNAL, "the server sent no profile");
  td_text text = {0};
  td_text_append(&job->arena, &text, dump->text, dump->text_bytes);
  p->step_count = (size_t)result->elements[1].dims[0] - 1;
  p->column_count = (size_t)result->elements[1].dims[1];
  p->steps = TD_NEW(&job->arena, step, p->step_count);
  for (size_t i = 0; i < p->step_count; i++) {
    char *line = strsep(&text.items, "\n");
    if (!line) return td_error(TD_INTERNAL, "the server's profile lacks a step");
    p->steps[i].flops = strtod(line, &line);
    p->steps[i].bytes = strtod(line, &line);
    line += *line == ' ';
    const char *library = p->column_count > LIBRARY_CALLS ? strsep(&line, " ") : "-";
    p->steps[i].library = strcmp(library, "-") == 0 ? NULL : td_plain_text(&job->arena, library);
    p->steps[i].ops = td_plain_text(&job->arena, line ? line : "");
  }
  return NULL;
}

static td_status download_table(ctl_job *job, td_handle handle, size_t *count, const uint64_t **numbers) {
  td_literal *table = NULL;
  TD_TRY(td_download(job->session, handle, &table, NULL));
  *count = td_shape_bytes(&table->shape) / sizeof **numbers;
  *numbers = TD_COPY(&job->arena, uint64_t, table->leaves[0], *count);
  td_literal_free(table);
  return NULL;
}

// Keeps the run in `best` if it is the fastest so far. Of several ranks, the first counts.
static td_status run_once(ctl_job *job, profile *best) {
  td_handle *results = TD_NEW(&job->arena, td_handle, job->devices.count), parts[3] = {0};
  TD_TRY(ctl_execute(job, false, results));
  TD_TRY(td_deconstruct_tuple(job->session, results[0], TD_COUNT(parts), parts));
  const uint64_t *totals = NULL, *events = NULL;
  size_t count = 0, columns = best->column_count;
  TD_TRY(download_table(job, parts[1], &count, &totals));
  if (count != (best->step_count + 1) * columns) return td_error(TD_INTERNAL, "the server's profile lacks a step");
  uint64_t ns = 0;
  for (size_t i = 1; i <= best->step_count; i++) ns += totals[i * columns + NS];
  if (!best->events || ns < best->ns) {
    best->ns = ns;
    for (size_t i = 0; i < best->step_count; i++) {
      const uint64_t *row = totals + (i + 1) * columns;
      best->steps[i].calls = row[CALLS];
      best->steps[i].ns = row[NS];
      best->steps[i].library_calls = columns > LIBRARY_CALLS ? row[LIBRARY_CALLS] : 0;
    }
    TD_TRY(download_table(job, parts[2], &count, &events));
    best->events = (const uint64_t(*)[2])events;
    best->event_count = TD_MIN(count / 2, totals[0]);
  }
  ctl_release_results(job, results);
  for (size_t i = 0; i < TD_COUNT(parts); i++) td_release(job->session, parts[i]);
  return NULL;
}

// Its ops, after the library that it is meant for.
static const char *label_of(td_arena *arena, const step *s) {
  if (!s->library) return s->ops;
  return td_arena_printf(arena, "[%s%s] %s", s->library_calls < s->calls ? "not by " : "", s->library, s->ops);
}

static td_status write_trace(ctl_job *job, const profile *p) {
  TD_TRY(ctl_draft_open(&job->arena, job->options->trace, &job->output));
  json_t *events = json_array();
  uint64_t start = 0;
  for (size_t i = 0; i < p->event_count && p->events[i][0] - 1 < p->step_count; start += p->events[i++][1]) {
    const step *s = &p->steps[p->events[i][0] - 1];
    json_array_append_new(
        events, json_pack("{ss ss si si sf sf s{sf sf}}", "name", label_of(&job->arena, s), "ph", "X", "pid", 1, "tid",
                          1, "ts", (double)start / 1e3, "dur", (double)p->events[i][1] / 1e3, "args", "flops", s->flops,
                          "bytes", s->bytes));
  }
  json_t *trace = json_pack("{so}", "traceEvents", events);
  int failed = json_dumpf(trace, job->output.file, JSON_REAL_PRECISION(12));
  json_decref(trace);
  return failed ? ctl_file_error("write", job->options->trace) : ctl_draft_finish(&job->output);
}

static int compare_times(const void *a, const void *b) {
  uint64_t left = ((const step *)a)->ns, right = ((const step *)b)->ns;
  return (left < right) - (left > right);
}

// Something for each call, in thousands of millions a second.
static double rate(const step *s, double each) {
  return each * (double)s->calls / (double)TD_MAX(s->ns, 1);
}

static td_status print_as_json(const profile *p) {
  json_t *list = json_array();
  for (const step *s = p->steps; s < p->steps + p->step_count; s++) {
    json_t *item = json_pack("{sf sI sf sf ss}", "ms", (double)s->ns / 1e6, "calls", (json_int_t)s->calls, "flops",
                             s->flops, "bytes", s->bytes, "ops", s->ops);
    if (s->library) {
      json_object_update_new(
          item, json_pack("{ss sI}", "library", s->library, "library_calls", (json_int_t)s->library_calls));
    }
    json_array_append_new(list, item);
  }
  return ctl_print_json(json_pack("{sf so}", "run_ms", (double)p->ns / 1e6, "steps", list));
}

static void print_table(td_arena *arena, const profile *p) {
  td_text text = {0};
  td_text_printf(arena, &text, "%9s %6s %7s %8s %7s  %s\n", "ms", "share", "calls", "GFLOP/s", "GB/s", "ops");
  for (const step *s = p->steps; s < p->steps + p->step_count; s++) {
    if (!s->calls) continue;
    td_text_printf(arena, &text, "%9.3f %5.1f%% %7llu %8.1f %7.1f  %s\n", (double)s->ns / 1e6,
                   100 * (double)s->ns / (double)TD_MAX(p->ns, 1), (unsigned long long)s->calls, rate(s, s->flops),
                   rate(s, s->bytes), label_of(arena, s));
  }
  td_text_printf(arena, &text, "%9.3f in all\n", (double)p->ns / 1e6);
  td_write_escaped(stdout, text.items, text.count);
}

td_status ctl_profile(ctl_job *job) {
  const ctl_options *options = job->options;
  profile best = {0};
  td_bytes code;
  TD_TRY(ctl_prepare_program(job, &code));
  TD_TRY(ctl_compile(job, code, (td_program_options){.profile = true}));
  TD_TRY(read_steps(job, &best));
  TD_TRY(ctl_place_program(job));
  TD_TRY(ctl_upload_files_or_random(job));
  ctl_show_rounds("running", options->runs);
  for (size_t i = 0; i < options->runs; i++) {
    TD_TRY(run_once(job, &best));
    ctl_count_round();
  }
  TD_TRY(ctl_end_progress(options->trace ? write_trace(job, &best) : NULL));
  qsort(best.steps, best.step_count, sizeof *best.steps, compare_times);
  if (options->json) return print_as_json(&best);
  print_table(&job->arena, &best);
  return NULL;
}
