#include "client/tensorctl/job/execute.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/values.h"

typedef struct feeder {
  ctl_job *job;
  size_t rank;
  td_feed_queue queue;
  bool to_device, keep;
  td_strings files;
  pthread_t thread;
  td_status status;
} feeder;

// Files are read on demand, since only the run knows which infeed instruction comes next, and so how many files make
// an entry and what type their void items have. Returns when the files run out.
static td_status serve_infeed(const feeder *self) {
  td_session *session = self->job->session;
  td_strings files = self->files;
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

// Drafts are for one thread at a time.
static td_status write_outfeed_entry(ctl_out_folder *out, td_literal entry) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  td_status status = ctl_out_add_outfeed(out, entry);
  pthread_mutex_unlock(&mutex);
  return status;
}

static td_status keep_outfeed_entry(ctl_job *job, size_t rank, td_literal entry) {
  if (job->out.path) return write_outfeed_entry(&job->rank_outs[rank], entry);
  ctl_hide_progress();
  if (job->devices.count > 1) printf("rank %zu ", rank);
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
    td_status status = self->keep ? keep_outfeed_entry(self->job, self->rank, *entry) : NULL;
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

// On several devices, RANK:FILE is for one of them.
static td_status list_infeed(ctl_job *job, size_t rank, td_strings *files) {
  td_strings given = job->options->infeed;
  *files = (td_strings){.items = TD_NEW(&job->arena, const char *, given.count)};
  for (size_t i = 0; i < given.count; i++) {
    const char *word = given.items[i], *end = word + strspn(word, "0123456789");
    bool has_rank = job->devices.count > 1 && end > word && *end == ':';
    size_t named = has_rank ? strtoull(word, NULL, 10) : rank;
    TD_REQUIRE(named < job->devices.count, "--infeed %s: the program has only %zu ranks", word, job->devices.count);
    if (named == rank) files->items[files->count++] = has_rank ? end + 1 : word;
  }
  return NULL;
}

typedef TD_VECTOR(feeder) feeder_list;

static td_status add_feeders(ctl_job *job, size_t rank, bool keep_outfeed, feeder_list *feeders) {
  for (size_t i = 0, first = feeders->count; i < job->info->feed_count; i++) {
    const td_program_feed *feed = &job->info->feeds[i];
    const feeder *known = feeders->items;
    size_t place = first;
    while (place < feeders->count &&
           (known[place].to_device != feed->to_device || known[place].queue.channel != feed->channel))
      place++;
    if (place < feeders->count || (job->options->queue && !feed->channel)) continue;
    feeder added = {job,
                    rank,
                    {(uint32_t)job->devices.items[rank], feed->channel},
                    feed->to_device,
                    keep_outfeed && !feed->channel};
    if (feed->to_device && !feed->channel) TD_TRY(list_infeed(job, rank, &added.files));
    TD_PUSH(&job->arena, feeders, added);
  }
  return NULL;
}

td_status ctl_execute(ctl_job *job, bool keep_outfeed, td_handle *results) {
  feeder_list list = {0};
  for (size_t rank = 0; rank < job->devices.count; rank++) TD_TRY(add_feeders(job, rank, keep_outfeed, &list));
  feeder *feeders = list.items;
  size_t count = list.count, started = 0;
  td_future *run = NULL;
  td_execute_options how = {.timeout_seconds = job->options->timeout_seconds};
  TD_TRY(td_execute_gang(job->session, job->program, job->arguments, &(td_gang_options){job->devices}, &how, results,
                         &run));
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
