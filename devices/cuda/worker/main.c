// tensord-cuda, one user's executor on one GPU. A sticky CUDA error ends all work in a process, and only a new process
// can go on.
#include <dlfcn.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devices/child/file_rules.h"
#include "devices/child/sandbox.h"
#include "devices/cuda/worker/copy.h"
#include "devices/cuda/worker/gangs/clique.h"
#include "devices/cuda/worker/gangs/nccl.h"
#include "devices/cuda/worker/gangs/part.h"
#include "devices/cuda/worker/gangs/sockets.h"
#include "devices/cuda/worker/images.h"
#include "devices/cuda/worker/loader.h"
#include "devices/cuda/worker/memory.h"
#include "devices/cuda/worker/pinned.h"
#include "devices/cuda/worker/probes/probes.h"
#include "devices/cuda/worker/stream.h"

enum { LEAST_CAPABILITY = 75, EXIT_USAGE = 2, STOP_SECONDS = 5 };
// Of the card's free memory, for code, graphs, the libraries, and the pool's rounding and gaps.
#define RESERVE_OF(free_bytes) TD_MIN((free_bytes) / 8, (size_t)4 << 30)

// The card's other processes are counted in what is in use after a start, so that is believed only up to this.
#define MOST_CONTEXT_BYTES ((size_t)1 << 30)

// ---- Starting ----

static void confine(bool has_peers) {
  Dl_info runtime = {.dli_fname = ""};
  dladdr(dlsym(RTLD_NEXT, "cudaGetDeviceCount"), &runtime);
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", runtime.dli_fname);
  // The driver could not write there, and one user's code must not come from another's process.
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  td_status status = td_enter_gpu_sandbox(dirname(path), has_peers && td_can_restrict_ports());
  if (status) td_gpu_die(status);
}

static void count_gpus(void) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  td_gpu_require(error, error == cudaErrorInsufficientDriver ? "the NVIDIA driver is missing, or older than CUDA 13"
                                                             : "no GPU can be reached");
  td_parent_send((td_link_message){TD_REMOTE_COUNTED, (uint32_t)count}, NULL);
}

static void open_gpu(int ordinal, uint32_t skipped_probes) {
  struct cudaDeviceProp gpu;
  td_gpu_require(cudaGetDeviceProperties(&gpu, ordinal), "cannot find the GPU");
  int capability = 10 * gpu.major + gpu.minor;
  if (capability < LEAST_CAPABILITY) {
    td_gpu_die(td_error(TD_UNAVAILABLE, "%s is sm_%d, and sm_%d is needed", gpu.name, capability, LEAST_CAPABILITY));
  }
  if (!gpu.memoryPoolsSupported) {
    td_gpu_die(td_error(TD_UNAVAILABLE, "%s, or its driver, has no stream-ordered memory pools", gpu.name));
  }
  td_gpu_select(ordinal);
  bool is_pinned = td_gpu_memory_open(ordinal, td_gpu_programs_reclaim);
  td_gpu_load_copy_kernel();
  size_t free_bytes = 0, total_bytes = 0;
  td_gpu_require(cudaMemGetInfo(&free_bytes, &total_bytes), "cannot measure the GPU's memory");
  td_cuda_card card = {.memory_limit = free_bytes - RESERVE_OF(free_bytes),
                       .context_bytes = TD_MIN(total_bytes - free_bytes, MOST_CONTEXT_BYTES),
                       .compute_capability = capability,
                       .multiprocessors = gpu.multiProcessorCount,
                       .block_shared_bytes = (int64_t)gpu.sharedMemPerBlock,
                       .multiprocessor_shared_bytes = (int64_t)gpu.sharedMemPerMultiprocessor,
                       .l2_bytes = gpu.l2CacheSize};
  snprintf(card.description, sizeof card.description, "%s (sm_%d%s)", gpu.name, capability,
           is_pinned ? "" : ", staging not pinned");
  td_gpu_run_probes(&card, skipped_probes);
  td_gpu_images_open(ordinal);
  td_status failure = skipped_probes == UINT32_MAX ? NULL : td_gpu_check_images();
  if (failure) snprintf(card.sharing_failure, sizeof card.sharing_failure, "%s", td_status_message(failure));
  td_status_free(failure);
  td_parent_send((td_link_message){TD_REMOTE_READY, .bytes = sizeof card}, &card);
}

// ---- Serving ----

// The server has stopped, or died.
static _Noreturn void stop(void) {
  // A kernel cannot be cancelled, and nobody may be left to kill this process.
  signal(SIGALRM, SIG_DFL);
  alarm(STOP_SECONDS);
  td_gpu_cancel_all();
  td_gpu_parts_stop();
  td_gpu_cliques_stop();
  td_gpu_sockets_stop();
  td_gpu_memory_close();
  td_gpu_await_tasks();
  td_gpu_require(cudaDeviceSynchronize(), "a fault");
  exit(EXIT_SUCCESS);
}

static void pin(const td_link_message *message, void *body) {
  (void)body;
  td_gpu_pin(message, td_parent_take_file());
}

static void trim_now(td_gpu_task *task) {
  td_gpu_trim();
  free(task);
}

static void trim(const td_link_message *message, void *body) {
  (void)message;
  (void)body;
  td_gpu_task *task = td_gpu_new(sizeof *task);
  task->run = trim_now;
  td_gpu_start(task);
}

static _Noreturn void serve(void) {
  static void (*const handlers[])(const td_link_message *message, void *body) = {
      [TD_REMOTE_WRITE] = td_gpu_write,
      [TD_REMOTE_READ] = td_gpu_read,
      [TD_REMOTE_RELEASE] = td_gpu_release,
      [TD_REMOTE_DRAFT] = td_gpu_draft,
      [TD_REMOTE_SEAL] = td_gpu_seal,
      [TD_REMOTE_MAP] = td_gpu_map,
      [TD_REMOTE_BORROW] = td_gpu_borrow,
      [TD_REMOTE_LOAD] = td_gpu_load,
      [TD_REMOTE_UNLOAD] = td_gpu_unload,
      [TD_REMOTE_RUN] = td_gpu_run,
      [TD_REMOTE_CANCEL] = td_gpu_cancel,
      [TD_REMOTE_RESUME] = td_gpu_resume,
      [TD_REMOTE_CLOSE] = td_gpu_close,
      [TD_REMOTE_TRIM] = trim,
      [TD_REMOTE_PIN] = pin,
      [TD_REMOTE_UNPIN] = td_gpu_unpin,
      [TD_REMOTE_MAKE_ID] = td_gpu_make_clique_id,
      [TD_REMOTE_TURN] = td_gpu_give_turn,
      [TD_REMOTE_NO_TURN] = td_gpu_refuse_turns,
      [TD_REMOTE_ABORT] = td_gpu_abort_clique,
      [TD_REMOTE_SOCKET] = td_gpu_take_socket,
  };
  td_link_message message;
  for (char *body = NULL; td_parent_receive(&message, &body);) {
    if (!body) td_gpu_die(td_out_of_memory());
    handlers[message.kind](&message, body);
    if (message.kind != TD_REMOTE_LOAD) free(body);
  }
  stop();
}

int main(int count, char **arguments) {
  if (count != TD_CUDA_ARGUMENT_COUNT || strcmp(arguments[1], TD_VERSION) != 0) {
    fputs("tensord-cuda is only for tensord " TD_VERSION " to start\n", stderr);
    return EXIT_USAGE;
  }
  bool is_for_guest = strcmp(arguments[3], TD_CUDA_FOR_GUEST) == 0;
  td_parent_greet("tensord-cuda", is_for_guest);
  // Streams share this many queues to the card, 8 by default, and those in one queue can hold each other up.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  td_nccl_configure(arguments[5], is_for_guest);
  td_gpu_sockets_prepare(arguments[5], arguments[4]);
  if (is_for_guest) confine(*arguments[5]);
  count_gpus();
  open_gpu((int)strtol(arguments[2], NULL, 10), is_for_guest ? UINT32_MAX : (uint32_t)strtoul(arguments[3], NULL, 10));
  serve();
}
