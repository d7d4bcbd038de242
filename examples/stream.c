// Uploads a convolution's weights once, streams batches of images through it, and reads what it finds in each.
// It uses a server that is named or running, or else starts its own.
#include <pthread.h>
#include <stdlib.h>
#include <tensord.h>
#include <time.h>

enum { BATCHES = 6, IMAGES = 8, SIDE = 64, COLOURS = 3, FILTERS = 16, WINDOW = 3 };
#define BATCH_SHAPE TD_SHAPE(TD_F32, IMAGES, SIDE, SIDE, COLOURS)
#define WEIGHTS_SHAPE TD_SHAPE(TD_F32, WINDOW, WINDOW, COLOURS, FILTERS)

static void check(td_status status) {
  if (!status) return;
  (void)fprintf(stderr, "%s: %s\n", td_code_name(td_status_code(status)), td_status_message(status));
  exit(EXIT_FAILURE);
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

// for (n = 0; n < BATCHES; n++) outfeed(the strongest response of each filter to infeed())
static td_op *build(td_program_builder *program) {
  td_shape state = TD_TUPLE_SHAPE(TD_SCALAR(TD_S32), WEIGHTS_SHAPE);

  td_program_builder *test = td_builder_nested(program, "more_batches");
  td_op *done = td_op_get_tuple_element(td_op_parameter(test, 0, state), 0);
  td_subroutine *more_batches = td_builder_finish(td_op_lt(done, td_op_scalar(test, TD_S32, BATCHES)));

  td_program_builder *body = td_builder_nested(program, "one_batch");
  td_op *before = td_op_parameter(body, 0, state), *weights = td_op_get_tuple_element(before, 1);
  td_convolution_options layout = {.labels = "b01f_01io->b01f", .window.padding = TD_PADDING_SAME};
  td_op *responses = td_op_convolution(td_op_infeed(body, BATCH_SHAPE), weights, layout);
  td_subroutine *maximum = td_builder_scalar_op(body, TD_F32, td_op_maximum);
  td_op_outfeed(td_op_reduce(TD_OPS(responses), TD_OPS(td_op_scalar(body, TD_F32, 0)), maximum, TD_INTS(0, 1, 2)));
  td_op *count = td_op_add(td_op_get_tuple_element(before, 0), td_op_scalar(body, TD_S32, 1));
  td_subroutine *one_batch = td_builder_finish(td_op_tuple(body, TD_OPS(count, weights)));

  td_op *start =
      td_op_tuple(program, TD_OPS(td_op_scalar(program, TD_S32, 0), td_op_parameter(program, 0, WEIGHTS_SHAPE)));
  return td_op_get_tuple_element(td_op_while(more_batches, one_batch, start), 0);
}

static td_handle compile(td_session *session, td_op *root, const char *title) {
  td_handle program = 0;
  td_program_info *info = NULL;
  double start = now_ms();
  check(td_compile_built(session, root, NULL, &program, &info, NULL));  // Any error of the builder shows here.
  printf("%-16s%7.2f ms, %s\n", title, now_ms() - start, info->cache_hit ? "a cache hit" : "compiled by the server");
  td_free(info);
  return program;
}

// Filter f answers to a rise in brightness from left to right, and f + 1 times as strongly as filter 0.
static td_handle upload_weights(td_session *session) {
  static float weights[WINDOW][WINDOW][COLOURS][FILTERS];
  for (int i = 0; i < WINDOW * COLOURS * FILTERS; i++) {
    int row = i % WINDOW, colour = i / WINDOW % COLOURS, filter = i / (WINDOW * COLOURS);
    weights[row][2][colour][filter] = (float)(filter + 1);
    weights[row][0][colour][filter] = -(float)(filter + 1);
  }
  td_handle handle = 0;
  check(td_upload(session, 0, TD_LITERAL(WEIGHTS_SHAPE, weights), &handle, NULL));
  return handle;
}

// Each image of batch n is black with a right half of brightness n + 1.
static void *feed_batches(void *session) {
  static float images[IMAGES * SIDE][SIDE * COLOURS];
  for (int batch = 0; batch < BATCHES; batch++) {
    for (int row = 0; row < IMAGES * SIDE; row++) {
      for (int i = SIDE * COLOURS / 2; i < SIDE * COLOURS; i++) images[row][i] = (float)(batch + 1);
    }
    check(td_infeed_put(session, (td_feed_queue){0}, TD_LITERAL(BATCH_SHAPE, images), NULL));
  }
  return NULL;
}

static void stream(td_session *session, td_handle program, td_handle weights, bool show) {
  double start = now_ms();
  td_feed_queue queue = {0};
  check(td_execute(session, program, TD_HANDLES(weights), NULL, NULL, &queue.run));
  pthread_t feeder;
  if (pthread_create(&feeder, NULL, feed_batches, session)) abort();
  for (int batch = 0;; batch++) {
    td_literal *found = NULL;
    check(td_outfeed_take(session, queue, &found, NULL));
    if (!found) break;
    const float *strongest = found->leaves[0];
    if (show)
      printf("  batch %d: edges of strength %g, %g, ..., %g\n", batch, strongest[0], strongest[1],
             strongest[FILTERS - 1]);
    float want[FILTERS];
    for (int f = 0; f < FILTERS; f++) want[f] = (float)(WINDOW * COLOURS * (f + 1) * (batch + 1));
    check(td_literal_expect_equal(*found, TD_LITERAL(TD_SHAPE(TD_F32, FILTERS), want)));
    td_literal_free(found);
  }
  check(td_future_wait(queue.run));
  printf("%-16s%7.2f ms for %d batches of %d images\n", show ? "run" : "run again", now_ms() - start, BATCHES, IMAGES);
  pthread_join(feeder, NULL);
  td_future_free(queue.run);
}

int main(void) {
  td_session *session = NULL;
  check(td_connect(&(td_connect_options){.private_by_default = true}, &session));
  const td_device_description *device = td_list_devices(session, &(size_t){0});
  printf("%-16s%s: %s\n", "device", device->kind, device->description);

  td_program_builder *builder = td_builder_new("edges");
  td_op *root = build(builder);
  td_release(session, compile(session, root, "compile"));
  td_handle program = compile(session, root, "compile again");
  td_builder_free(builder);

  td_handle weights = upload_weights(session);
  stream(session, program, weights, true);
  stream(session, program, weights, false);
  td_disconnect(session);
  return EXIT_SUCCESS;
}
