#include "server/store/store.h"

static void run_job(uv_work_t *work) {
  td_disk_job *job = TD_CONTAINER(work, td_disk_job, work);
  job->status = job->run(job);
}

static void end_job(uv_work_t *work, int result) {
  (void)result;
  td_disk_job *job = TD_CONTAINER(work, td_disk_job, work);
  job->store->jobs--;
  job->done(job, job->status);
}

void td_store_start_job(td_store *store, td_disk_job *job) {
  job->store = store;
  store->jobs++;
  uv_queue_work(store->loop, &job->work, run_job, end_job);
}
