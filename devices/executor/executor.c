#include "devices/executor/executor.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/child/sandbox.h"
#include "devices/cpu/algebra/hooks.h"
#include "devices/cpu/cpu.h"
#include "devices/executor/arrays.h"
#include "devices/executor/runs.h"
#include "devices/host/memory.h"
#include "devices/interpreter/interpreter.h"
#include "devices/job/job.h"

static td_status relay_member(void *context, td_device *device, td_link_message message, const char *body) {
  (void)context, (void)device;
  td_parent_send(message, body);
  return NULL;
}

static void tell_member(td_link_message message, void *body) {
  bool has_file = message.kind == TD_JOB_LISTEN || (message.kind == TD_JOB_DIALED && !message.number);
  td_status_free(
      executor_device->calls->tell_member(executor_device, message, body, has_file ? td_parent_take_file() : -1));
}

static td_status start(const char *kind, size_t threads, bool has_jobs) {
  char *shared =
      mmap(NULL, td_remote_shared_bytes(TD_HOST_RING_BYTES), PROT_READ | PROT_WRITE, MAP_SHARED, TD_LINK_SHARED_FD, 0);
  if (shared == MAP_FAILED) return td_error(TD_UNAVAILABLE, "cannot map the rings: %s", strerror(errno));
  close(TD_LINK_SHARED_FD);
  // Small arrays come and go all the time, so malloc keeps their pages.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  td_device_options options = {&executor_completions, threads,
                               .allotment = &td_remote_page_in(shared, TD_HOST_RING_BYTES)->allotment,
                               .on_member = relay_member};
  TD_TRY((strcmp(kind, "cpu") == 0 ? td_cpu_device_create : td_interpreter_device_create)(&options, &executor_device));
  TD_TRY(executor_open_arrays(shared));
  // It cannot be loaded later. If it is missing, only the programs that need it fail.
  if (strcmp(kind, "cpu") == 0) td_status_free(td_load_lapack());
  if (has_jobs) td_jobs_prepare();
  return has_jobs ? td_enter_job_sandbox() : td_enter_sandbox();
}

int td_executor_main(char **arguments) {
  static void (*const handlers[])(td_link_message message, void *body) = {
      [TD_REMOTE_WRITE] = executor_write,
      [TD_REMOTE_READ] = executor_read,
      [TD_REMOTE_PIN] = executor_pin,
      [TD_REMOTE_UNPIN] = executor_unpin,
      [TD_REMOTE_RELEASE] = executor_release,
      [TD_REMOTE_LOAD] = executor_load,
      [TD_REMOTE_UNLOAD] = executor_unload,
      [TD_REMOTE_RUN] = executor_run,
      [TD_REMOTE_CANCEL] = executor_cancel,
      [TD_REMOTE_RESUME] = executor_resume,
      [TD_REMOTE_CLOSE] = executor_close,
      [TD_REMOTE_TRIM] = executor_trim,
      [TD_REMOTE_MAP] = executor_map,
      [TD_REMOTE_BORROW] = executor_borrow,
      [TD_REMOTE_SPARE] = executor_limit_spares,
  };
  td_parent_greet("tensord-execute", true);
  td_host_memory_limit_mappings(strtoul(arguments[4], NULL, 10));
  mallopt(M_MMAP_MAX, (int)strtol(arguments[5], NULL, 10));
  td_status status = start(arguments[2], strtoul(arguments[3], NULL, 10), arguments[6][0] == '1');
  if (status) executor_die(status);
  td_parent_send((td_link_message){TD_REMOTE_READY}, NULL);
  td_link_message message;
  for (char *body = NULL; td_parent_receive(&message, &body); free(body)) {
    if (!body) executor_die(td_out_of_memory());
    (td_is_about_job(message) ? tell_member : handlers[message.kind])(message, body);
  }
  _exit(EXIT_SUCCESS);
}
