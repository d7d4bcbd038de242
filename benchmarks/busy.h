// Clients that keep the CPU busy with products of 512 by 512.
#pragma once

#include <stdatomic.h>

#include "benchmarks/rig.h"

enum { MOST_DEVICES = 8 };

// A replica on each of the first so many CPU devices.
typedef struct replicated {
  td_session *session;
  size_t count;
  int64_t devices[MOST_DEVICES];
  td_handle program, arguments[MOST_DEVICES];
} replicated;

td_handle upload_zeros(td_session *session, uint32_t device, td_shape shape);
// The program takes one array of that shape.
replicated replicate(td_session *session, size_t count, const char *text, td_shape shape);
void run_replicated(const replicated *self, td_future **done);

typedef struct busy_client {
  replicated work;
  pthread_t thread;
  atomic_long products;
  atomic_bool should_stop;
} busy_client;

// Takes the session.
void start_busy(busy_client *self, td_session *session, size_t devices);
void stop_busy(busy_client *self);
// Gives each client's products in a second, stops them all, and returns the sum.
double finish_race(busy_client *clients, size_t count, double *rates);
