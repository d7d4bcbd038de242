// tensord-cuda, which the server starts once for each GPU. A sticky CUDA error ends all work in a process, and only a
// new process can go on.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/wire/signals.h"
#include "devices/cuda/worker/copy.h"
#include "devices/cuda/worker/loader.h"
#include "devices/cuda/worker/memory.h"
#include "devices/cuda/worker/pinned.h"
#include "devices/cuda/worker/probes/probes.h"
#include "devices/cuda/worker/stream.h"

enum { LEAST_CAPABILITY = 75, INPUT_BYTES = 64 << 10, EXIT_USAGE = 2, STOP_SECONDS = 5 };
// Of the card's free memory, for code, graphs, the libraries, and the pool's rounding and gaps.
#define RESERVE_OF(free_bytes) TD_MIN((free_bytes) / 8, (size_t)4 << 30)

// ---- Starting ----

static void count_gpus(void) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  td_gpu_require(error, error == cudaErrorInsufficientDriver ? "the NVIDIA driver is missing, or older than CUDA 13"
                                                             : "no GPU can be reached");
  td_gpu_reply((td_cuda_message){TD_CUDA_COUNTED, (uint32_t)count}, NULL);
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
                       .compute_capability = capability,
                       .multiprocessors = gpu.multiProcessorCount,
                       .block_shared_bytes = (int64_t)gpu.sharedMemPerBlock,
                       .multiprocessor_shared_bytes = (int64_t)gpu.sharedMemPerMultiprocessor,
                       .l2_bytes = gpu.l2CacheSize};
  snprintf(card.description, sizeof card.description, "%s (sm_%d%s)", gpu.name, capability,
           is_pinned ? "" : ", staging not pinned");
  td_gpu_run_probes(&card, skipped_probes);
  td_gpu_reply((td_cuda_message){TD_CUDA_READY, .bytes = sizeof card}, &card);
}

// ---- Serving ----

// The server has stopped, or died.
static _Noreturn void stop(void) {
  // A kernel cannot be cancelled, and nobody may be left to kill this process.
  signal(SIGALRM, SIG_DFL);
  alarm(STOP_SECONDS);
  td_gpu_cancel_all();
  td_gpu_memory_close();
  td_gpu_await_tasks();
  td_gpu_require(cudaDeviceSynchronize(), "a fault");
  exit(EXIT_SUCCESS);
}

// A read ends with the message that brings a descriptor, so there is never a second one before this is taken.
static int passed_file = -1;

static size_t receive_some(void *destination, size_t most_bytes) {
  for (;;) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr whole = {.msg_iov = &(struct iovec){destination, most_bytes},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
    ssize_t count = recvmsg(TD_CUDA_SOCKET_FD, &whole, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count > 0 && CMSG_FIRSTHDR(&whole)) memcpy(&passed_file, CMSG_DATA(CMSG_FIRSTHDR(&whole)), sizeof(int));
    if (count > 0) return (size_t)count;
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) stop();
    td_cuda_poll(&(struct pollfd){TD_CUDA_SOCKET_FD, POLLIN}, 1, -1);
  }
}

static void receive(void *destination, size_t bytes) {
  static char input[INPUT_BYTES];
  static size_t used, filled;
  for (size_t done = 0, size = 0; done < bytes; done += size) {
    if (used == filled) {
      filled = receive_some(input, sizeof input);
      used = 0;
    }
    size = TD_MIN(bytes - done, filled - used);
    memcpy((char *)destination + done, input + used, size);
    used += size;
  }
}

static void pin(const td_cuda_message *message, void *body) {
  (void)body;
  td_gpu_pin(message, passed_file);
  passed_file = -1;
}

static void trim_now(td_gpu_task *task) {
  td_gpu_trim();
  free(task);
}

static void trim(const td_cuda_message *message, void *body) {
  (void)message;
  (void)body;
  td_gpu_task *task = td_gpu_new(sizeof *task);
  task->run = trim_now;
  td_gpu_start(task);
}

static _Noreturn void serve(void) {
  static void (*const handlers[])(const td_cuda_message *message, void *body) = {
      [TD_CUDA_WRITE] = td_gpu_write,
      [TD_CUDA_READ] = td_gpu_read,
      [TD_CUDA_RELEASE] = td_gpu_release,
      [TD_CUDA_LOAD] = td_gpu_load,
      [TD_CUDA_UNLOAD] = td_gpu_unload,
      [TD_CUDA_RUN] = td_gpu_run,
      [TD_CUDA_CANCEL] = td_gpu_cancel,
      [TD_CUDA_RESUME] = td_gpu_resume,
      [TD_CUDA_CLOSE] = td_gpu_close,
      [TD_CUDA_TRIM] = trim,
      [TD_CUDA_PIN] = pin,
      [TD_CUDA_UNPIN] = td_gpu_unpin,
  };
  for (;;) {
    td_cuda_message message;
    receive(&message, sizeof message);
    void *body = td_gpu_new(message.bytes);
    receive(body, message.bytes);
    handlers[message.kind](&message, body);
    if (message.kind != TD_CUDA_LOAD) free(body);
  }
}

int main(int count, char **arguments) {
  if (count != 4 || strcmp(arguments[1], TD_VERSION) != 0) {
    fputs("tensord-cuda is only for tensord " TD_VERSION " to start\n", stderr);
    return EXIT_USAGE;
  }
  td_ignore_job_signals();  // The server decides how long work goes on after them.
  // Streams share this many queues to the card, 8 by default, and those in one queue can hold each other up.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  count_gpus();
  open_gpu((int)strtol(arguments[2], NULL, 10), (uint32_t)strtoul(arguments[3], NULL, 10));
  serve();
}
