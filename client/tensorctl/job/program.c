#include "client/tensorctl/job/program.h"

#include <string.h>

#include "client/session/session.h"
#include "client/tensorctl/io/devices.h"
#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/job/results.h"

static const char what_a_program_is[] =
    "PROGRAM is HLO text, an HloModuleProto, a StableHLO portable artifact or a serialized jax.export.\n"
    "From JAX, write jax.jit(f).lower(*args).as_text(\"hlo\") to a file.";

static const struct {
  const char *suffix, *kind, *advice;
} other_files[] = {
    {".py", "Python source", "To run the script itself on tensord, set JAX_PLATFORMS=tensord."},
    {".ipynb", "a notebook", "To run the notebook itself on tensord, set JAX_PLATFORMS=tensord."},
    {".npy", "an array", "The program comes first, and then its arguments."},
    {".npz", "an archive of arrays", "The program comes first, and then its arguments."},
    {".safetensors", "a file of arrays", "`tensorctl put NAME FILE` publishes it, for use as the argument @NAME."},
    {".onnx", "an ONNX model", "It must be converted first."},
};

// Content decides what a file is. Its name only helps to explain a refusal.
static td_status explain_refusal(td_status status, const char *path, td_bytes code) {
  const char *message = td_status_message(status);
  bool is_unread = strncmp(message, "line ", strlen("line ")) == 0 || strstr(message, "a binary program");
  if (td_status_code(status) != TD_INVALID_ARGUMENT || !is_unread) return td_status_prefix(status, "%s", path);
  for (size_t i = 0; i < TD_COUNT(other_files); i++) {
    if (!ctl_has_suffix(path, other_files[i].suffix)) continue;
    td_status_free(status);
    return td_invalid("%s is %s, not a program\n%s\n%s", path, other_files[i].kind, other_files[i].advice,
                      what_a_program_is);
  }
  status = td_status_prefix(status, "%s", path);
  bool is_hlo_text = memmem(code.data, code.size, "HloModule", strlen("HloModule")) ||
                     memmem(code.data, code.size, "ENTRY", strlen("ENTRY"));
  return is_hlo_text ? status : td_status_append(status, "\n%s", what_a_program_is);
}

// A private server has no names, and nobody else could feed its queue.
static bool uses_names(const ctl_options *options) {
  for (size_t i = 0; i < options->arguments.count; i++) {
    if (options->arguments.items[i][0] == '@') return true;
  }
  return options->queue != NULL;
}

td_status ctl_prepare_program(ctl_job *job, td_bytes *code) {
  TD_TRY(ctl_read_file(&job->arena, job->options->subject, code));
  if (job->options->out) TD_TRY(ctl_make_folder(&job->arena, job->options->out));
  return ctl_connect_for_program(job, !uses_names(job->options));
}

td_status ctl_compile(ctl_job *job, td_bytes code, td_program_options how) {
  how.device = job->device;
  how.disabled_passes = job->options->disabled_passes.items;
  int64_t *weights = TD_NEW(&job->arena, int64_t, job->options->weights.count);
  for (uint32_t i = 0; i < job->options->weights.count; i++) weights[i] = job->options->weights.first + i;
  how.weights = (td_ints){job->options->weights.count, weights};
  how.timeout_seconds = job->options->timeout_seconds;
  job->session->defaults_to_tf32 = job->options->tf32;
  ctl_show_wait("compiling");
  td_gang_program_options counts = {(uint32_t)job->options->replicas, (uint32_t)job->options->partitions};
  td_status status = td_compile_gang_program(job->session, basename(job->options->subject), code.data, code.size, &how,
                                             &counts, &job->program, &job->info, NULL);
  return ctl_end_progress(explain_refusal(status, job->options->subject, code));
}

static td_status choose_devices(ctl_job *job) {
  size_t ranks = (size_t)job->info->replica_count * job->info->partition_count;
  if (ranks > 1 && job->options->queue)
    return td_invalid("--queue serves one device, but the program runs on %zu", ranks);
  if (job->devices.count <= 1) {
    td_status status = ctl_find_series(&job->arena, job->session, job->device, ranks, &job->devices);
    return td_status_prefix(status, "the program runs on %zu devices", ranks);
  }
  if (job->devices.count == ranks) return NULL;
  return td_invalid(
      "--device lists %zu, but the program runs on %zu\nGive --replicas or --partitions, or another list.",
      job->devices.count, ranks);
}

td_status ctl_place_program(ctl_job *job) {
  TD_TRY(choose_devices(job));
  return ctl_expect_results(job);
}

const td_pass_dump *ctl_find_dump(const ctl_job *job, const char *name) {
  for (size_t i = 0; i < job->info->dump_count; i++) {
    if (strcmp(job->info->dumps[i].pass, name) == 0) return &job->info->dumps[i];
  }
  return NULL;
}
