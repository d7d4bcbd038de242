#include "benchmarks/busy.h"

#include <string.h>
#include <unistd.h>

enum { SIDE = 512, RUNS_AHEAD = 3, WINDOW_SECONDS = 3 };

td_handle upload_zeros(td_session *session, uint32_t device, td_shape shape) {
  td_literal *zeros = NULL;
  td_handle value = 0;
  must(td_literal_new(shape, &zeros));
  must(td_upload(session, device, *zeros, &value, NULL));
  td_literal_free(zeros);
  return value;
}

replicated replicate(td_session *session, size_t count, const char *text, td_shape shape) {
  replicated made = {session, count};
  must(td_want_cpu_devices(session, (uint32_t)count));
  for (size_t i = 0; i < count; i++) {
    char name[32];
    uint32_t device = 0;
    (void)snprintf(name, sizeof name, "cpu:%zu", i);
    must(td_find_device(session, name, &device));
    made.devices[i] = device;
    made.arguments[i] = upload_zeros(session, device, shape);
  }
  must(td_compile_gang_program(session, NULL, text, strlen(text), NULL, &(td_gang_program_options){(uint32_t)count},
                               &made.program, NULL, NULL));
  return made;
}

void run_replicated(const replicated *self, td_future **done) {
  must(td_execute_gang(self->session, self->program, (td_handles){self->count, self->arguments},
                       &(td_gang_options){{self->count, self->devices}}, NULL, NULL, done));
}

static void *keep_busy(void *context) {
  busy_client *self = context;
  td_future *runs[RUNS_AHEAD] = {0};
  for (size_t i = 0; !self->should_stop; i = (i + 1) % RUNS_AHEAD, self->products += (long)self->work.count) {
    if (runs[i]) must(td_future_wait(runs[i]));
    td_future_free(runs[i]);
    run_replicated(&self->work, &runs[i]);
  }
  for (size_t i = 0; i < RUNS_AHEAD; i++) td_future_free(runs[i]);
  return NULL;
}

void start_busy(busy_client *self, td_session *session, size_t devices) {
  static const char text[] =
      "HloModule square\nENTRY main {\n x = f32[512,512] parameter(0)\n"
      " ROOT y = f32[512,512] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}\n";
  *self = (busy_client){replicate(session, devices, text, TD_SHAPE(TD_F32, SIDE, SIDE))};
  must_hold(pthread_create(&self->thread, NULL, keep_busy, self) == 0, "pthread_create");
}

void stop_busy(busy_client *self) {
  self->should_stop = true;
  pthread_join(self->thread, NULL);
  td_disconnect(self->work.session);
}

double finish_race(busy_client *clients, size_t count, double *rates) {
  usleep(300000);
  double start = td_monotonic_seconds(), sum = 0;
  for (size_t i = 0; i < count; i++) rates[i] = (double)clients[i].products;
  sleep(WINDOW_SECONDS);
  for (size_t i = 0; i < count; i++)
    sum += rates[i] = ((double)clients[i].products - rates[i]) / (td_monotonic_seconds() - start);
  for (size_t i = 0; i < count; i++) stop_busy(&clients[i]);
  return sum;
}
