// The bench command.
#include <inttypes.h>
#include <stdlib.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/text.h"
#include "client/tensorctl/job/arguments.h"
#include "client/tensorctl/job/execute.h"
#include "client/tensorctl/job/program.h"
#include "client/tensorctl/job/results.h"
#include "core/base/clock.h"

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static td_status report_bench(const ctl_job *job, double compile_ms, double *run_ms, size_t runs) {
  if (job->options->json) {
    json_t *list = json_array();
    for (size_t i = 0; i < runs; i++) json_array_append_new(list, json_real(run_ms[i]));
    return ctl_print_json(json_pack("{sf so sI}", "compile_ms", compile_ms, "run_ms", list, "temp_bytes",
                                    (json_int_t)job->info->temp_bytes));
  }
  qsort(run_ms, runs, sizeof *run_ms, compare_doubles);
  printf("compile  %.3f ms\nrun      %.3f ms median of %zu, from %.3f to %.3f\nmemory   %" PRIu64
         " bytes beside arguments and results\n",
         compile_ms, (run_ms[(runs - 1) / 2] + run_ms[runs / 2]) / 2, runs, run_ms[0], run_ms[runs - 1],
         job->info->temp_bytes);
  return NULL;
}

td_status ctl_bench(ctl_job *job) {
  size_t runs = job->options->runs;
  td_bytes code;
  TD_TRY(ctl_prepare_program(job, &code));
  int64_t start = td_now_ns();
  TD_TRY(ctl_compile(job, code, (td_program_options){.bypass_cache = true}));
  double compile_ms = (double)(td_now_ns() - start) / 1e6, *run_ms = TD_NEW(&job->arena, double, runs);
  TD_TRY(ctl_place_program(job));
  TD_TRY(ctl_upload_files_or_random(job));
  td_handle *results = TD_NEW(&job->arena, td_handle, job->devices.count);
  ctl_show_rounds("running", runs);
  for (size_t i = 0; i < runs; i++) {
    ctl_release_results(job, results);
    start = td_now_ns();
    TD_TRY(ctl_execute(job, false, results));
    run_ms[i] = (double)(td_now_ns() - start) / 1e6;
    ctl_count_round();
  }
  TD_TRY(ctl_end_progress(job->options->out ? ctl_output_results(job, results) : NULL));
  return report_bench(job, compile_ms, run_ms, runs);
}
