#include "client/tensorctl/job/execute.h"

#include <pthread.h>
#include <string.h>

#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/values.h"
#include "core/base/nibbles.h"

typedef struct feeder {
  ctl_job *job;
  td_feed_queue queue;
  bool to_device, keep;
  pthread_t thread;
  td_status status;
} feeder;

// Files are read on demand, since only the run knows which infeed instruction comes next, and so how many files make
// an entry and what type their void items have. Returns when the files run out.
static td_status serve_infeed(const feeder *self) {
  td_session *session = self->job->session;
  td_strings files = self->queue.channel ? (td_strings){0} : self->job->options->infeed;
  for (size_t next = 0, entry = 0;; entry++) {
    td_shape *shape = NULL;
    TD_TRY(td_infeed_wanted(session, self->queue, &shape));
    if (!shape) return NULL;
    size_t count = ctl_array_count(shape);
    if (count > files.count - next) {
      td_free(shape);
      return td_infeed_close(session, self->queue);
    }
    char role[64];
    (void)snprintf(role, sizeof role, "infeed entry %zu", entry);
    ctl_loaded value;
    td_status status = ctl_load(shape, count ? files.items + next : NULL, role, &value);
    if (!status) status = td_infeed_put(session, self->queue, value.literal, NULL);
    ctl_unload(&value);
    td_free(shape);
    TD_TRY(status);
    next += count;
  }
}

static td_status keep_outfeed_entry(ctl_out_folder *out, td_literal entry) {
  if (out->path) return ctl_out_add_outfeed(out, entry);
  ctl_hide_progress();
  (void)fputs("outfeed: ", stdout);
  td_status status = td_literal_print(entry, stdout);
  ctl_allow_progress();
  return status;
}

static td_status serve_outfeed(const feeder *self) {
  for (;;) {
    td_literal *entry = NULL;
    TD_TRY(td_outfeed_take(self->job->session, self->queue, &entry, NULL));
    if (!entry) return NULL;
    td_status status = self->keep ? keep_outfeed_entry(&self->job->out, *entry) : NULL;
    td_literal_free(entry);
    TD_TRY(status);
  }
}

static void *serve(void *context) {
  feeder *self = context;
  self->status = self->to_device ? serve_infeed(self) : serve_outfeed(self);
  if (self->status) td_future_cancel(self->queue.run);
  return NULL;
}

static size_t list_feeders(ctl_job *job, bool keep_outfeed, feeder *feeders) {
  size_t count = 0;
  for (size_t i = 0; i < job->info->feed_count; i++) {
    const td_program_feed *feed = &job->info->feeds[i];
    size_t known = 0;
    while (known < count &&
           (feeders[known].to_device != feed->to_device || feeders[known].queue.channel != feed->channel)) {
      known++;
    }
    if (known < count || (job->options->queue && !feed->channel)) continue;
    feeders[count++] = (feeder){job, {job->device, feed->channel}, feed->to_device, keep_outfeed && !feed->channel};
  }
  return count;
}

td_status ctl_execute(ctl_job *job, bool keep_outfeed, td_handle *result) {
  feeder *feeders = job->info->feed_count ? TD_NEW(&job->arena, feeder, job->info->feed_count) : NULL;
  size_t count = list_feeders(job, keep_outfeed, feeders), started = 0;
  td_future *run = NULL;
  td_execute_options how = {job->device, .timeout_seconds = job->options->timeout_seconds};
  TD_TRY(td_execute(job->session, job->program, job->arguments, &how, result, &run));
  td_status status = NULL;
  for (; started < count; started++) {
    feeders[started].queue.run = run;
    int error = pthread_create(&feeders[started].thread, NULL, serve, &feeders[started]);
    if (!error) continue;
    status = td_error(TD_RESOURCE_EXHAUSTED, "no thread for a feed: %s", strerror(error));
    td_future_cancel(run);
    break;
  }
  // A feeder's error comes first, since it is why the run was cancelled.
  for (size_t i = 0; i < started; i++) {
    pthread_join(feeders[i].thread, NULL);
    td_status_free(status ? feeders[i].status : NULL);
    if (!status) status = feeders[i].status;
  }
  if (!status) status = td_future_wait(run);
  td_future_free(run);
  return status;
}

td_status ctl_output_result(ctl_job *job, td_handle result) {
  ctl_show_transfer("downloading", job->session, td_shape_total_device_bytes(&job->info->result));
  TD_TRY(ctl_end_progress(td_download(job->session, result, &job->literal, NULL)));
  if (!job->out.path) return td_literal_print(*job->literal, stdout);
  ctl_show_wait("writing");
  TD_TRY(ctl_out_add_result(&job->out, *job->literal));
  return ctl_end_progress(ctl_out_finish(&job->arena, &job->out));
}
