#include "devices/cuda/worker/clocks.h"

#include <stdlib.h>

// How far the host may be ahead of the card.
enum { MOST_SPANS = 256 };

// The rows of the two tables, as Compile.profile in service.proto describes them.
typedef struct total {
  uint64_t calls, ns, library_calls;
} total;
typedef struct timed_call {
  uint64_t row, ns;
} timed_call;

typedef struct span {
  cudaEvent_t start, end;
  uint64_t row;
  bool was_library_call;
} span;

struct td_gpu_clocks {
  cudaStream_t stream;
  total *totals;
  timed_call *calls;
  size_t total_count, call_count, most_calls;
  void *totals_on_card, *calls_on_card;
  span spans[MOST_SPANS];
  size_t spans_booked, spans_read;
  bool is_started;  // The present span.
};

static td_status open_clocks(td_gpu_clocks **clocks, const td_plan_step *step, void *const *slices,
                             cudaStream_t stream) {
  td_gpu_clocks *self = *clocks = td_gpu_new(sizeof *self);
  self->stream = stream;
  self->total_count = step->slices[0].bytes / sizeof(total);
  self->most_calls = step->slices[1].bytes / sizeof(timed_call);
  self->totals = td_gpu_new(step->slices[0].bytes);
  self->calls = td_gpu_new(step->slices[1].bytes);
  self->totals_on_card = slices[0];
  self->calls_on_card = slices[1];
  for (span *each = self->spans; each < self->spans + MOST_SPANS; each++) {
    TD_TRY(td_gpu_check(cudaEventCreateWithFlags(&each->start, cudaEventDefault), "cannot create an event"));
    TD_TRY(td_gpu_check(cudaEventCreateWithFlags(&each->end, cudaEventBlockingSync), "cannot create an event"));
  }
  return NULL;
}

static void read_oldest_span(td_gpu_clocks *self) {
  const span *oldest = &self->spans[self->spans_read++ % MOST_SPANS];
  float ms = 0;
  td_gpu_event_await(oldest->end, NULL);
  td_gpu_require(cudaEventElapsedTime(&ms, oldest->start, oldest->end), "a fault");
  uint64_t ns = (uint64_t)((double)ms * 1e6);
  total *row = &self->totals[oldest->row];
  *row = (total){row->calls + 1, row->ns + ns, row->library_calls + oldest->was_library_call};
  if (self->call_count < self->most_calls) self->calls[self->call_count++] = (timed_call){oldest->row, ns};
}

static span *present_span(td_gpu_clocks *self) {
  return &self->spans[self->spans_booked % MOST_SPANS];
}

td_status td_gpu_clocks_book(td_gpu_clocks **clocks, const td_plan_step *step, void *const *slices,
                             cudaStream_t stream) {
  td_gpu_clocks *self = *clocks;
  if (!self && !step->count && step->slices[0].bytes >= sizeof(total)) return open_clocks(clocks, step, slices, stream);
  if (!self || !step->count || step->count >= self->total_count) {
    return td_error(TD_INTERNAL, "a clock of the plan has no row");
  }
  if (!self->is_started) {  // The row is a routine's, and its fallback has run instead.
    td_gpu_clocks_start(self);
    td_gpu_clocks_stop(self, false);
  }
  self->is_started = false;
  present_span(self)->row = step->count;
  if (++self->spans_booked - self->spans_read == MOST_SPANS) read_oldest_span(self);
  return NULL;
}

void td_gpu_clocks_start(td_gpu_clocks *clocks) {
  clocks->is_started = true;
  td_gpu_require(cudaEventRecord(present_span(clocks)->start, clocks->stream), "a fault");
}

void td_gpu_clocks_stop(td_gpu_clocks *clocks, bool was_library_call) {
  if (!clocks->is_started) return;  // A fallback has booked its own steps meanwhile.
  td_gpu_require(cudaEventRecord(present_span(clocks)->end, clocks->stream), "a fault");
  present_span(clocks)->was_library_call = was_library_call;
}

static void upload(const td_gpu_clocks *self, void *to, const void *from, size_t bytes) {
  td_gpu_require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, self->stream), "a fault");
}

void td_gpu_clocks_close(td_gpu_clocks *clocks) {
  if (!clocks) return;
  while (clocks->spans_read < clocks->spans_booked) read_oldest_span(clocks);
  clocks->totals[0].calls = clocks->call_count;
  upload(clocks, clocks->totals_on_card, clocks->totals, clocks->total_count * sizeof(total));
  upload(clocks, clocks->calls_on_card, clocks->calls, clocks->most_calls * sizeof(timed_call));
  td_gpu_require(cudaStreamSynchronize(clocks->stream), "a fault");
  for (const span *each = clocks->spans; each < clocks->spans + MOST_SPANS; each++) {
    if (each->start) td_gpu_require(cudaEventDestroy(each->start), "a fault");
    if (each->end) td_gpu_require(cudaEventDestroy(each->end), "a fault");
  }
  free(clocks->totals);
  free(clocks->calls);
  free(clocks);
}
