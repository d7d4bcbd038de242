// The cost of a request and the rate of transfers, each beside two bare processes that do the same. Exits with 1 if
// a goal is missed.
#include <arpa/inet.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "benchmarks/rig.h"
#include "core/wire/ring.h"

enum { TRIPS = 20000, PIPELINED = 100000, ARRAY_BYTES = 128 << 20, TRIES = 9, MESSAGE_BYTES = 32 };

static char *array;
static double samples[TRIPS];

// As the client and the server do: it looks, and offers its core to others between looks.
static bool receive_message(int peer) {
  while (poll(&(struct pollfd){peer, POLLIN}, 1, 0) <= 0) sched_yield();
  return read(peer, array, MESSAGE_BYTES) == MESSAGE_BYTES;
}

static double bare_trip_us(void) {
  int ends[2];
  must_hold(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
  pid_t child = fork();
  close(ends[!child ? 0 : 1]);
  while (!child) {
    if (!receive_message(ends[1]) || write(ends[1], array, MESSAGE_BYTES) < 0) _exit(0);
  }
  for (size_t i = 0; i < TRIPS; i++) {
    double start = td_monotonic_seconds();
    must_hold(write(ends[0], array, MESSAGE_BYTES) > 0 && receive_message(ends[0]), "ping");
    samples[i] = td_monotonic_seconds() - start;
  }
  close(ends[0]);
  waitpid(child, NULL, 0);
  return percentile(samples, TRIPS, 0.5) * 1e6;
}

static bool measure_requests(td_session *session, const char *what, double goal_us) {
  td_handle program = compile_text(session, scale_text(1, -1)), value = 0;
  int32_t number = 7;
  must(td_upload(session, 0, TD_LITERAL(TD_SHAPE(TD_S32, 1), &number), &value, NULL));
  for (size_t i = 0; i < TRIPS; i++) {
    double start = td_monotonic_seconds();
    must(td_execute(session, program, TD_HANDLES(value), NULL, NULL, NULL));
    samples[i] = td_monotonic_seconds() - start;
  }
  double trip = percentile(samples, TRIPS, 0.5) * 1e6;
  for (size_t try = 0; try < TRIES; try++) {
    double start = td_monotonic_seconds();
    for (size_t i = 0; i < PIPELINED; i++) {
      must(td_execute(session, program, TD_HANDLES(value), &(td_execute_options){.donate = true}, &value, NULL));
    }
    must(td_download_into(session, value, TD_LITERAL(TD_SHAPE(TD_S32, 1), &number), NULL));
    must_hold(number == 7, "a wrong result");
    samples[try] = td_monotonic_seconds() - start;
  }
  td_disconnect(session);
  bool is_met = show(what, trip, "us", 0, goal_us);
  return show("  100,000 pipelined ones", percentile(samples, TRIES, 0.5), "s", 0, 1) && is_met;
}

// The first try is left out: it touches new pages.
static double rate(double *seconds) {
  return ARRAY_BYTES / percentile(seconds + 1, TRIES - 1, 0.5) / 1e9;
}

typedef struct bare_ring {
  _Alignas(64) atomic_size_t filled;
  _Alignas(64) atomic_size_t emptied;
  _Alignas(64) char slots[TD_RING_SLOTS][TD_RING_SLOT_BYTES];
} bare_ring;

static double bare_ring_rate(void) {
  enum { CHUNKS = ARRAY_BYTES / TD_RING_SLOT_BYTES };
  bare_ring *ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  must_hold(ring != MAP_FAILED, "mmap");
  pid_t child = fork();
  for (size_t i = 0; !child && i < TRIES * CHUNKS; ring->emptied = ++i) {
    while (ring->filled == i) sched_yield();
    memcpy(array + ARRAY_BYTES + i % CHUNKS * TD_RING_SLOT_BYTES, ring->slots[i % TD_RING_SLOTS], TD_RING_SLOT_BYTES);
  }
  if (!child) _exit(0);
  for (size_t try = 0, i = 0; try < TRIES; try++) {
    double start = td_monotonic_seconds();
    for (; i < (try + 1) * CHUNKS; ring->filled = ++i) {
      while (i - ring->emptied == TD_RING_SLOTS) sched_yield();
      memcpy(ring->slots[i % TD_RING_SLOTS], array + i % CHUNKS * TD_RING_SLOT_BYTES, TD_RING_SLOT_BYTES);
    }
    while (ring->emptied != i) sched_yield();
    samples[try] = td_monotonic_seconds() - start;
  }
  waitpid(child, NULL, 0);
  munmap(ring, sizeof *ring);
  return rate(samples);
}

static double bare_tcp_rate(void) {
  int port = 0, listener = listen_on_loopback(&port), peer = socket(AF_INET, SOCK_STREAM, 0);
  struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  must_hold(connect(peer, (struct sockaddr *)&address, sizeof address) == 0, "connect");
  pid_t child = fork();
  if (!child) {
    close(peer);
    peer = accept(listener, NULL, NULL);
    while (recv(peer, array + ARRAY_BYTES, ARRAY_BYTES, MSG_WAITALL) == ARRAY_BYTES && write(peer, "", 1) == 1)
      continue;
    _exit(0);
  }
  for (size_t try = 0; try < TRIES; try++) {
    double start = td_monotonic_seconds();
    must_hold(write(peer, array, ARRAY_BYTES) == ARRAY_BYTES && read(peer, &(char){0}, 1) == 1, "write");
    samples[try] = td_monotonic_seconds() - start;
  }
  close(peer);
  close(listener);
  waitpid(child, NULL, 0);
  return rate(samples);
}

static bool measure_transfers(td_session *session, const char *baseline, double bare, double goal_percent) {
  td_shape shape = TD_SHAPE(TD_U8, ARRAY_BYTES);
  double seconds[2][TRIES];
  for (size_t try = 0; try < TRIES; try++) {
    td_handle value = 0;
    double start = td_monotonic_seconds();
    must(td_upload(session, 0, TD_LITERAL(shape, array), &value, NULL));
    must(td_wait(session, value, NULL));
    seconds[0][try] = td_monotonic_seconds() - start;
    must(td_download_into(session, value, TD_LITERAL(shape, array + ARRAY_BYTES), NULL));
    seconds[1][try] = td_monotonic_seconds() - start - seconds[0][try];
    td_release(session, value);
  }
  must_hold(memcmp(array, array + ARRAY_BYTES, ARRAY_BYTES) == 0, "other bytes came back");
  memset(array + ARRAY_BYTES, 0, ARRAY_BYTES);
  td_disconnect(session);
  bool is_met = show(baseline, bare, "GB/s", 0, INFINITY);
  for (size_t i = 0; i < 2; i++) {
    show(i ? "  download" : "  upload", rate(seconds[i]), "GB/s", 0, INFINITY);
    is_met &= show("    of the bare rate", 100 * rate(seconds[i]) / bare, "%", goal_percent, INFINITY);
  }
  return is_met;
}

// ---- Over sizes ----

typedef struct trip {
  td_session *session;
  td_literal sent, got;
} trip;

static void copy_twice(const trip *self) {
  size_t bytes = (size_t)self->sent.shape.dims[0];
  memcpy(array + ARRAY_BYTES / 2, self->sent.leaves[0], bytes);
  memcpy(self->got.leaves[0], array + ARRAY_BYTES / 2, bytes);
}

static void go_up_and_down(const trip *self) {
  td_handle value = 0;
  must(td_upload(self->session, 0, self->sent, &value, NULL));
  must(td_download_into(self->session, value, self->got, NULL));
  td_release(self->session, value);
}

static void go_through_feeds(const trip *self) {
  td_future *put = NULL;
  td_literal *entry = NULL;
  must(td_infeed_put(self->session, (td_feed_queue){0}, self->sent, &put));
  must(td_outfeed_take(self->session, (td_feed_queue){0}, &entry, NULL));
  must(td_future_wait(put));
  td_future_free(put);
  td_literal_free(entry);
}

static double median_us(void (*go)(const trip *self), const trip *way) {
  size_t count = 0;
  for (double end = td_monotonic_seconds() + 0.1; count < TRIPS && (count < TRIES || td_monotonic_seconds() < end);) {
    double start = td_monotonic_seconds();
    go(way);
    samples[count++] = td_monotonic_seconds() - start;
  }
  return percentile(samples, count, 0.5) * 1e6;
}

static td_future *start_echo(td_session *session, int64_t bytes) {
  char text[1024];
  (void)snprintf(text, sizeof text,
                 "HloModule echo\n"
                 "always { t = token[] parameter(0)\n ROOT yes = pred[] constant(true) }\n"
                 "echo { t = token[] parameter(0)\n entry = (u8[%1$lld], token[]) infeed(t)\n"
                 " data = u8[%1$lld] get-tuple-element(entry), index=0\n"
                 " u = token[] get-tuple-element(entry), index=1\n"
                 " ROOT v = token[] outfeed(data, u), outfeed_shape=u8[%1$lld] }\n"
                 "ENTRY main { t = token[] after-all()\n ROOT w = token[] while(t), condition=always, body=echo }\n",
                 (long long)bytes);
  td_future *run = NULL;
  must(td_execute(session, compile_text(session, text), TD_NO_HANDLES, NULL, NULL, &run));
  return run;
}

static void measure_sizes(void) {
  printf("\nAn array there and back, median us\n%10s%18s%18s%14s\n", "bytes", "upload, download", "infeed, outfeed",
         "two memcpy");
  for (int64_t bytes = 40; bytes < ARRAY_BYTES / 2; bytes *= 10) {
    td_shape shape = TD_SHAPE(TD_U8, bytes);
    trip way = {connect_locally(), TD_LITERAL(shape, array), TD_LITERAL(shape, array + ARRAY_BYTES)};
    double moved = median_us(go_up_and_down, &way);
    td_future *run = start_echo(way.session, bytes);
    double fed = median_us(go_through_feeds, &way);
    td_future_free(run);
    td_disconnect(way.session);
    printf("%10lld%18.1f%18.1f%14.1f\n", (long long)bytes, moved, fed, median_us(copy_twice, &way));
  }
}

int main(void) {
  // The source and then the destination, in huge pages as the server's arrays are.
  array = mmap(NULL, 2 * ARRAY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  must_hold(array != MAP_FAILED, "mmap");
  madvise(array, 2 * ARRAY_BYTES, MADV_HUGEPAGE);
  for (size_t i = 0; i < ARRAY_BYTES; i++) array[i] = (char)(i % 251);
  start_server((const char *[]){NULL});
  double bare = bare_trip_us();
  show("bare ping-pong on a unix socket, median", bare, "us", 0, INFINITY);
  bool is_met = measure_requests(connect_locally(), "trivial Execute, median", 3 * bare);
  td_session *guest = connect_as_guest();
  if (guest) is_met &= measure_requests(guest, "the same for another user", 25);
  if (!guest) puts("Run this as root to measure another user on the unix socket.");
  double ring = bare_ring_rate();
  is_met &= measure_transfers(connect_locally(), "128 MiB through a bare ring in shared memory", ring, 80);
  if (guest) is_met &= measure_transfers(connect_as_guest(), "the same ring, and then another user's rates", ring, 66);
  double tcp = bare_tcp_rate();
  is_met &= measure_transfers(connect_by_tcp(), "128 MiB through a bare TCP socket on loopback", tcp, 80);
  measure_sizes();
  stop_server();
  return !is_met;
}
