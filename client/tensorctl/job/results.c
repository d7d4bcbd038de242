#include "client/tensorctl/job/results.h"

#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/values.h"
#include "core/base/nibbles.h"

// So many ranks in a row make one result, which goes with the first of them.
static size_t ranks_per_result(const ctl_job *job) {
  return job->result_tilings ? job->info->partition_count : 1;
}

// NULL if there is only one.
static const char *kind_of_result(const ctl_job *job) {
  return job->devices.count == ranks_per_result(job) ? NULL : job->result_tilings ? "replica" : "rank";
}

static const char *folder_for(ctl_job *job, size_t rank) {
  size_t step = ranks_per_result(job);
  const char *top = job->out.path, *kind = kind_of_result(job);
  if (rank % step) return job->info->feed_count ? td_arena_printf(&job->arena, "%s/rank%zu", top, rank) : NULL;
  return kind ? td_arena_printf(&job->arena, "%s/%s%zu", top, kind, rank / step) : top;
}

td_status ctl_expect_results(ctl_job *job) {
  const td_program_info *info = job->info;
  job->result_tilings = ctl_read_tilings(&job->arena, &info->result, info->result_sharding_count,
                                         info->result_shardings, info->partition_count);
  if (!job->out.path) return NULL;
  job->rank_outs = TD_NEW(&job->arena, ctl_out_folder, job->devices.count);
  for (size_t rank = 0; rank < job->devices.count; rank++) {
    ctl_out_folder *out = &job->rank_outs[rank];
    *out = (ctl_out_folder){folder_for(job, rank), job->out.may_hold_entries};
    if (!out->path) continue;
    TD_TRY(ctl_make_folder(&job->arena, out->path));
    TD_TRY(ctl_out_open(&job->arena, out, ctl_array_count(&info->result)));
  }
  return NULL;
}

// Into the job's literal.
static td_status download(ctl_job *job, td_handle result) {
  td_literal_free(job->literal);
  ctl_show_transfer("downloading", job->session, td_shape_total_device_bytes(&job->info->result));
  return ctl_end_progress(td_download(job->session, result, &job->literal, NULL));
}

static td_literal make_whole(ctl_job *job) {
  size_t count = 0;
  const td_shape *shape = td_shape_copy(&job->arena, &job->info->result),
                 **leaves = td_list_leaves(&job->arena, shape, &count);
  void **arrays = TD_NEW(&job->arena, void *, count);
  for (size_t i = 0; i < count; i++) {
    *(td_shape *)leaves[i] = job->result_tilings[i].whole;
    arrays[i] = TD_NEW(&job->arena, max_align_t, td_shape_bytes(leaves[i]) / sizeof(max_align_t) + 1);
  }
  return (td_literal){*shape, arrays};
}

static td_status gather(ctl_job *job, const td_handle *pieces, td_literal whole) {
  for (size_t partition = 0; partition < job->info->partition_count; partition++) {
    TD_TRY(download(job, pieces[partition]));
    for (size_t i = 0; i < job->info->result_sharding_count; i++)
      ctl_paste_piece(&job->result_tilings[i], partition, job->literal->leaves[i], whole.leaves[i]);
  }
  return NULL;
}

static td_status output(ctl_job *job, size_t rank, td_literal value) {
  if (job->out.path) {
    ctl_show_wait("writing");
    return ctl_out_add_result(&job->rank_outs[rank], value);
  }
  if (kind_of_result(job)) printf("%s %zu: ", kind_of_result(job), rank / ranks_per_result(job));
  return td_literal_print(value, stdout);
}

td_status ctl_output_results(ctl_job *job, const td_handle *results) {
  td_literal whole = job->result_tilings ? make_whole(job) : (td_literal){0};
  for (size_t rank = 0; rank < job->devices.count; rank += ranks_per_result(job)) {
    TD_TRY(job->result_tilings ? gather(job, results + rank, whole) : download(job, results[rank]));
    TD_TRY(output(job, rank, job->result_tilings ? whole : *job->literal));
  }
  for (size_t rank = 0; job->rank_outs && rank < job->devices.count; rank++) {
    if (job->rank_outs[rank].path) TD_TRY(ctl_out_finish(&job->arena, &job->rank_outs[rank]));
  }
  return ctl_end_progress(NULL);
}

void ctl_release_results(ctl_job *job, const td_handle *results) {
  for (size_t rank = 0; rank < job->devices.count; rank++) td_release(job->session, results[rank]);
}
