// More models than the first device holds. The tests of the cuda device run this too.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/server/harness.h"

#define MEMORY_FLAG (IS_GPU ? "--gpu-memory-limit" : "--memory-limit")

// Six models of 4 MiB, on a device of 8 MiB.
enum { USERS = 6, LAYERS = 4, SIZE = 1 << 18, ROUNDS = 3 };
typedef enum keeping { PRIVATE, SHARED, IN_MEMORY, UNPUBLISHED } keeping;

static const char sum_of_layers[] =
    "HloModule model\nadd {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = s32[] add(a, b)\n}\n"
    "ENTRY main {\n w = (s32[262144], s32[262144], s32[262144], s32[262144]) parameter(0)\n"
    " a = s32[262144] get-tuple-element(w), index=0\n b = s32[262144] get-tuple-element(w), index=1\n"
    " c = s32[262144] get-tuple-element(w), index=2\n d = s32[262144] get-tuple-element(w), index=3\n"
    " ab = s32[262144] multiply(a, b)\n cd = s32[262144] subtract(c, d)\n all = s32[262144] xor(ab, cd)\n"
    " zero = s32[] constant(0)\n ROOT sum = s32[] reduce(all, zero), dimensions={0}, to_apply=add\n}\n";

typedef struct user {
  td_session *session;
  td_handle model, program;
  uint32_t sum;
} user;

static user join(int number, keeping how) {
  const char *name = td_arena_printf(&arena, "user%d", number);
  ck_assert_int_eq(run_token_command(name, FLAGS("add", name)), 0);
  user self = {open_as(name)};
  uint32_t *layers = TD_NEW(&arena, uint32_t, LAYERS *SIZE);
  for (uint32_t i = 0; i < LAYERS * SIZE; i++) layers[i] = (i + (uint32_t)number) * 2654435761U >> 7;
  const uint32_t *a = layers, *b = a + SIZE, *c = b + SIZE, *d = c + SIZE;
  for (size_t i = 0; i < SIZE; i++) self.sum += a[i] * b[i] ^ (c[i] - d[i]);
  td_shape layer = TD_SHAPE(TD_S32, SIZE);
  ASSERT_OK(td_upload(self.session, 0, TD_LITERAL(TD_TUPLE_SHAPE(layer, layer, layer, layer), a, b, c, d), &self.model,
                      NULL));
  td_publish_options options = {.shared = how != PRIVATE, .memory_only = how == IN_MEMORY};
  if (how != UNPUBLISHED) ASSERT_OK(td_publish(self.session, "model", self.model, &options));
  self.program = compile(self.session, 0, sum_of_layers);
  return self;
}

static td_handle start_model(const user *self) {
  td_handle result = 0;
  td_future *run = NULL;
  ASSERT_OK(td_execute(self->session, self->program, TD_HANDLES(self->model), NULL, &result, &run));
  td_future_free(run);
  return result;
}

static void expect_sum(const user *self, td_handle result) {
  uint32_t sum = 0;
  ASSERT_OK(td_download_into(self->session, result, TD_LITERAL(TD_SCALAR(TD_S32), &sum), NULL));
  ck_assert_uint_eq(sum, self->sum);
  td_release(self->session, result);
}

START_TEST(three_times_the_memory_is_served_in_turn_and_at_once) {
  start_team_server(FLAGS(MEMORY_FLAG, "8M", "--metrics-listen", metrics_address()));
  user users[USERS];
  for (int i = 0; i < USERS; i++) users[i] = join(i, _i);
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < USERS; i++) expect_sum(&users[i], start_model(&users[i]));
  }
  td_handle results[ROUNDS][USERS];
  for (int i = 0; i < ROUNDS * USERS; i++) results[i / USERS][i % USERS] = start_model(&users[i % USERS]);
  for (int i = 0; i < ROUNDS * USERS; i++) expect_sum(&users[i % USERS], results[i / USERS][i % USERS]);

  const char *out = _i == UNPUBLISHED ? "parked" : "dropped", *back = _i < IN_MEMORY ? "loaded" : "fetched";
  for (int i = 0; i < 2; i++) {
    const char *kind = i ? back : out;
    ck_assert_uint_ge(metric(td_arena_printf(&arena, "tensord_moved_bytes_total{kind=\"%s\"}", kind)),
                      (uint64_t)ROUNDS * USERS * (4 << 20));
    ck_assert_ptr_nonnull(strstr(server_log(), td_arena_printf(&arena, "info move kind=%s", kind)));
  }
  ck_assert_ptr_null(strstr(server_log(), "refusal"));
  for (int i = 0; i < USERS; i++) td_disconnect(users[i].session);
}

START_TEST(what_was_used_longest_ago_goes_first) {
  start_team_server(FLAGS(MEMORY_FLAG, "10M", "--metrics-listen", metrics_address()));
  user first = join(0, SHARED), second = join(1, SHARED);
  expect_sum(&second, start_model(&second));
  expect_sum(&first, start_model(&first));
  user third = join(2, SHARED);
  expect_sum(&first, start_model(&first));
  ck_assert_uint_eq(metric("tensord_moved_bytes_total{kind=\"loaded\"}"), 0);
  expect_sum(&second, start_model(&second));
  ck_assert_uint_gt(metric("tensord_moved_bytes_total{kind=\"loaded\"}"), 0);
  td_disconnect(first.session);
  td_disconnect(second.session);
  td_disconnect(third.session);
}

START_TEST(a_user_at_the_limit_moves_out_only_its_own) {
  start_team_server(FLAGS("--user-memory-limit", "6M", "--metrics-listen", metrics_address()));
  user other = join(0, PRIVATE), self = join(1, PRIVATE);
  td_handle more = upload_ramp(self.session, 0, 3 * SIZE);
  expect_ramp(self.session, more, 3 * SIZE, 1);
  td_release(self.session, more);
  expect_sum(&other, start_model(&other));
  ck_assert_uint_eq(metric("tensord_moved_bytes_total{kind=\"loaded\"}"), 0);
  expect_sum(&self, start_model(&self));
  ASSERT_FAILS(td_wait(self.session, upload_ramp(self.session, 0, 7 * SIZE), NULL), TD_RESOURCE_EXHAUSTED,
               "user1's limit");
  td_disconnect(other.session);
  td_disconnect(self.session);
}

START_TEST(an_array_whose_file_is_damaged_stays_where_it_is) {
  start_team_server(FLAGS(MEMORY_FLAG, "8M"));
  user self = join(0, SHARED);
  damage_file(find_file("state/data/*.safetensors"), -1000);
  ASSERT_FAILS(td_download(session, look_up(session, "user0:model"), &(td_literal *){0}, NULL), TD_DATA_LOSS,
               "damaged");
  ASSERT_FAILS(td_wait(session, upload_ramp(session, 0, 6 * SIZE), NULL), TD_RESOURCE_EXHAUSTED, "limit of 8.0 MiB");
  expect_sum(&self, start_model(&self));
  td_disconnect(self.session);
}

// ---- Accounts of a GPU ----

START_TEST(the_config_file_limits_a_user_on_the_gpu) {
  umask(022);
  write_file(path_of("limits.conf"), "[user alice]\ngpu-memory = 3M\n");
  start_team_server(FLAGS("--config", path_of("limits.conf")));
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  uint32_t cpu = 0;
  ASSERT_OK(td_find_device(alice, "cpu", &cpu));
  ASSERT_FAILS(td_wait(alice, upload_ramp(alice, 0, 4 * SIZE), NULL), TD_RESOURCE_EXHAUSTED,
               "alice's limit of 3.0 MiB");
  ASSERT_OK(td_wait(alice, upload_ramp(alice, cpu, 4 * SIZE), NULL));
  ASSERT_OK(td_wait(bob, upload_ramp(bob, 0, 4 * SIZE), NULL));
  write_file(path_of("limits.conf"), "[user alice]\ngpu-memory = 5M\n");
  kill(server_pid, SIGHUP);
  AWAIT(strstr(server_log(), "info config"));
  ASSERT_OK(td_wait(alice, upload_ramp(alice, 0, 4 * SIZE), NULL));
  td_disconnect(alice);
  td_disconnect(bob);
}

START_TEST(a_gpus_time_and_memory_are_counted) {
  start_team_server(NULL);
  user self = join(0, UNPUBLISHED);
  expect_sum(&self, start_model(&self));
  td_usage_list *first = NULL, *second = NULL;
  ASSERT_OK(td_get_usage(self.session, 0, UINT32_MAX, &first));
  ASSERT_OK(td_get_usage(self.session, 0, UINT32_MAX, &second));
  const td_user_usage *used = second->items;
  ck_assert(second->count == 1 && used->runs == 1 && used->gpu_seconds > 0 && used->cpu_seconds == 0);
  ck_assert_double_eq(used->gpu_seconds, first->items[0].gpu_seconds);
  ck_assert_double_gt(used->gpu_memory_byte_seconds, first->items[0].gpu_memory_byte_seconds);
  ck_assert(used->peak_gpu_memory_bytes >= sizeof(int32_t[LAYERS][SIZE]));
  td_free(first);
  td_free(second);
  td_disconnect(self.session);
}

// ---- All at once ----

typedef struct actor {
  user self;
  unsigned seed, right_sums;
  const uint32_t *sums;  // Of each user's model.
  atomic_bool is_done;
  pthread_t thread;
} actor;

// A name may be gone, memory may be full of what is in use, and an executor may have been killed.
static bool has_worked(td_status status) {
  td_code code = td_status_code(status);
  ck_assert_msg(
      !status || code == TD_NOT_FOUND || code == TD_RESOURCE_EXHAUSTED || code == TD_ABORTED || code == TD_CANCELLED,
      "%s", td_status_message(status));
  td_status_free(status);
  return !status;
}

static void use_model(actor *me, td_handle model, uint32_t expected) {
  td_session *own = me->self.session;
  td_handle result = 0;
  td_future *run = NULL;
  uint32_t sum = 0;
  ASSERT_OK(td_execute(own, me->self.program, TD_HANDLES(model), NULL, &result, &run));
  if (rand_r(&me->seed) % 5 == 0) td_future_cancel(run);
  if (has_worked(td_download_into(own, result, TD_LITERAL(TD_SCALAR(TD_S32), &sum), NULL))) {
    ck_assert_uint_eq(sum, expected);
    me->right_sums++;
  }
  td_future_free(run);
  td_release(own, result);
}

static void *act(void *context) {
  enum { STEPS = 40 };
  actor *me = context;
  td_session *own = me->self.session;
  for (int step = 0; step < STEPS; step++) {
    int choice = rand_r(&me->seed) % 8, other = rand_r(&me->seed) % USERS;
    td_publish_options options = {other != 0, true, .memory_only = other == 1 && IS_GPU};
    if (choice == 0) has_worked(td_publish(own, "model", me->self.model, &options));
    if (choice == 1 && other < 2) has_worked(td_unpublish(own, "model"));
    if (choice == 2) use_model(me, me->self.model, me->self.sum);
    char name[32];
    snprintf(name, sizeof name, "user%d:model", other);
    td_handle found = 0;
    if (choice < 3 || !has_worked(td_lookup(own, name, &found, NULL))) continue;
    td_literal *literal = NULL;
    if (choice == 3) has_worked(td_download(own, found, &literal, NULL));
    if (choice == 4) has_worked(td_publish(own, "copy", found, &options));
    td_literal_free(literal);
    use_model(me, found, me->sums[other]);
    td_release(own, found);
  }
  me->is_done = true;
  return NULL;
}

// That the server's accounts balance afterwards is seen when it exits.
START_TEST(names_change_and_executors_die_while_arrays_move) {
  start_team_server(FLAGS(MEMORY_FLAG, "14M"));
  actor actors[USERS];
  uint32_t sums[USERS];
  for (int i = 0; i < USERS; i++) {
    actors[i] = (actor){join(i, SHARED), (unsigned)(_i * USERS + i), .sums = sums};
    sums[i] = actors[i].self.sum;
    expect_sum(&actors[i].self, start_model(&actors[i].self));
  }
  for (int i = 0; i < USERS; i++) ck_assert_int_eq(pthread_create(&actors[i].thread, NULL, act, &actors[i]), 0);
  const char *device = IS_GPU ? "cuda:0" : "cpu";
  for (int i = 0; i < USERS; i++) {
    AWAIT(actors[i].is_done || report().runs > (uint64_t)(USERS + 15 * i));
    kill(executor_of(td_arena_printf(&arena, "user%d", i), device), SIGKILL);
  }
  for (int i = 0; i < USERS; i++) pthread_join(actors[i].thread, NULL);
  for (int i = 0; i < USERS; i++) {
    ck_assert_uint_gt(actors[i].right_sums, 5);
    td_disconnect(actors[i].self.session);
  }
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("rotation");
  TCase *tests = add_case(suite, "rotation");
  // The host's memory has nowhere to put what is not stored.
  tcase_add_loop_test(tests, three_times_the_memory_is_served_in_turn_and_at_once, 0,
                      IS_GPU ? UNPUBLISHED + 1 : IN_MEMORY);
  tcase_add_test(tests, what_was_used_longest_ago_goes_first);
  tcase_add_test(tests, a_user_at_the_limit_moves_out_only_its_own);
  tcase_add_loop_test(tests, names_change_and_executors_die_while_arrays_move, 0, 2);
  tcase_add_test(tests, an_array_whose_file_is_damaged_stays_where_it_is);
  if (!IS_GPU) return suite;
  tcase_add_test(tests, the_config_file_limits_a_user_on_the_gpu);
  tcase_add_test(tests, a_gpus_time_and_memory_are_counted);
  return suite;
}
