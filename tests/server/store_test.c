// Published names in the data folder.
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/limits.h"
#include "tests/server/harness.h"

enum { MIB_OF_S32 = 1 << 18 };

static void start(void) {
  start_server(FLAGS("--data-dir", path_of("data")));
}

static void publish_ramp(td_session *owner, const char *name, int size, const td_publish_options *options) {
  td_handle ramp = upload_ramp(owner, CPU, size);
  ASSERT_OK(td_publish(owner, name, ramp, options));
  td_release(owner, ramp);
}

static const char *file_of(const char *name) {
  return find_file(td_arena_printf(&arena, "data/*-%s-*.safetensors", name));
}

START_TEST(a_tree_outlasts_a_crash_and_is_loaded_only_for_a_run) {
  start();
  td_shape inner = TD_TUPLE_SHAPE(TD_SHAPE(TD_S4, 3), TD_SCALAR(TD_TOKEN), TD_SHAPE(TD_F32, 0, 2), TD_EMPTY_TUPLE_SHAPE,
                                  TD_SCALAR(TD_C128));
  td_literal odd = TD_LITERAL(inner, ((int8_t[]){1, 7, 3}), NULL, "", ((double[]){1.5, -2}));
  td_handle ramp = upload_ramp(session, _i, MIB_OF_S32), mixed = 0, tree = 0, parts[3];
  ASSERT_OK(td_upload(session, _i, odd, &mixed, NULL));
  ASSERT_OK(td_construct_tuple(session, _i, TD_HANDLES(ramp, mixed, ramp), &tree));
  td_publish_options options = {true, .leaf_names = FLAGS("z", "\"a\"", "", "\xff", "z", "tied"), .metadata = "\xfe{"};
  ASSERT_OK(td_publish(session, "tree", tree, &options));
  restart_server(SIGKILL);

  td_published *about = NULL;
  ASSERT_OK(td_lookup(session, "tree", &tree, &about));
  ck_assert(about->shared && about->is_stored && about->device == (uint32_t)_i && about->leaf_name_count == 6);
  for (size_t i = 0; i < 6; i++) ck_assert_str_eq(about->leaf_names[i], options.leaf_names[i]);
  ck_assert_str_eq(about->metadata, options.metadata);
  td_free(about);
  ASSERT_OK(td_deconstruct_tuple(session, tree, 3, parts));
  ck_assert_uint_eq(report().live_bytes, 0);
  td_literal *read = NULL;
  ASSERT_OK(td_download(session, parts[1], &read, NULL));
  ASSERT_OK(td_literal_expect_equal(*read, odd));
  td_literal_free(read);
  expect_ramp(session, parts[0], MIB_OF_S32, 1);
  expect_ramp(session, parts[2], MIB_OF_S32, 1);
  ck_assert_uint_eq(report().live_bytes, 0);
  td_handle program = compile(session, _i, scale_program(MIB_OF_S32, 3, "x")), result = 0;
  for (int i = 0; i < 3; i += 2) {
    ASSERT_OK(
        td_execute(session, program, TD_HANDLES(parts[i]), &(td_execute_options){_i, .donate = true}, &result, NULL));
    expect_ramp(session, result, MIB_OF_S32, 3);
    td_release(session, result);
  }
  AWAIT(report().live_bytes == 1 << 20);
}

START_TEST(the_same_value_can_be_published_again_once_after_a_restart) {
  start();
  publish_ramp(session, "w", 100, NULL);
  restart_server(SIGKILL);
  td_handle ramp = upload_ramp(session, CPU, 100), doubled = 0, found = 0;
  ASSERT_OK(
      td_execute(session, compile(session, CPU, scale_program(100, 2, "x")), TD_HANDLES(ramp), NULL, &doubled, NULL));
  ASSERT_FAILS(td_publish(session, "w", doubled, NULL), TD_ALREADY_EXISTS, "published already");
  ASSERT_FAILS(td_publish(session, "w", ramp, &(td_publish_options){.shared = true}), TD_ALREADY_EXISTS, "");
  ASSERT_OK(td_publish(session, "w", ramp, NULL));
  ASSERT_FAILS(td_publish(session, "w", ramp, NULL), TD_ALREADY_EXISTS, "published already");
  restart_server(SIGKILL);
  ASSERT_OK(td_lookup(session, "w", &found, NULL));
  expect_ramp(session, found, 100, 1);
}

START_TEST(any_name_stays_in_the_folder_and_in_its_order) {
  start();
  const char *names[] = {"../../up", ".", "a/b", "a_b", "A/B", "caf\xc3\xa9 %s", td_arena_printf(&arena, "%0255d", 0)};
  for (size_t i = 0; i < TD_COUNT(names); i++) publish_ramp(session, names[i], (int)i, NULL);
  publish_ramp(session, "passing", 1, &(td_publish_options){.memory_only = true});
  publish_ramp(session, "demoted", 1, NULL);
  publish_ramp(session, "demoted", 2, &(td_publish_options){.replace = true, .memory_only = true});
  ck_assert_uint_eq(count_files("data/*.safetensors"), TD_COUNT(names));
  restart_server(SIGKILL);
  td_published_list *list = NULL;
  ASSERT_OK(td_list_published(session, &list));
  ck_assert_uint_eq(list->count, TD_COUNT(names));
  for (size_t i = 0; i < TD_COUNT(names); i++) {
    ck_assert_str_eq(list->items[i].name, names[i]);
    ck_assert_str_eq(list->items[i].summary, td_arena_printf(&arena, "s32[%zu]", i));
    expect_ramp(session, look_up(session, names[i]), (int)i, 1);
  }
  td_free(list);
}

START_TEST(the_deepest_tuple_is_read_back) {
  start();
  td_handle tuple = upload_ramp(session, CPU, 5);
  for (int i = 0; i < TD_MAX_TUPLE_DEPTH; i++) ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(tuple), &tuple));
  ASSERT_OK(td_publish(session, "w", tuple, NULL));
  restart_server(SIGKILL);
  tuple = look_up(session, "w");
  for (int i = 0; i < TD_MAX_TUPLE_DEPTH; i++) ASSERT_OK(td_deconstruct_tuple(session, tuple, 1, &tuple));
  expect_ramp(session, tuple, 5, 1);
}

START_TEST(a_file_is_safetensors) {
  start();
  td_handle pair = 0;
  ASSERT_OK(
      td_construct_tuple(session, CPU, TD_HANDLES(upload_ramp(session, CPU, 5), upload_ramp(session, CPU, 3)), &pair));
  ASSERT_OK(td_publish(session, "w", pair, &(td_publish_options){.leaf_names = FLAGS("h.0.w", "bias")}));
  struct stat about;
  ck_assert_int_eq(stat(file_of("w"), &about), 0);
  const char *bytes = read_file(file_of("w"));
  uint64_t length = *(const uint64_t *)bytes;
  json_auto_t *header = json_loadb(bytes + 8, length, 0, NULL);
  const char *type = NULL;
  int size = 0, begin = 0, end = 0, last_begin = 0, last_end = 0;
  ck_assert_int_eq(
      json_unpack(header, "{s{} s{ss s[i!] s[ii]} s{s[ii]} !}", "h.0.w", "bias", "dtype", &type, "shape", &size,
                  "data_offsets", &begin, &end, "__tensord__", "data_offsets", &last_begin, &last_end),
      0);
  ck_assert(strcmp(type, "I32") == 0 && size == 3 && begin == 20 && end == 32 && last_begin == end);
  ck_assert_mem_eq(bytes + 8 + length + begin, ((int32_t[]){0, 1, 2}), 12);
  ck_assert_int_eq(8 + length + last_end, about.st_size);
  ck_assert_uint_eq(report().disk_used, about.st_size);
}

START_TEST(a_handle_outlasts_its_name_and_then_the_file_goes) {
  start();
  publish_ramp(session, "replaced", 100, NULL);
  publish_ramp(session, "removed", 200, NULL);
  restart_server(SIGKILL);
  td_handle replaced = look_up(session, "replaced"), removed = look_up(session, "removed"), copy = 0;
  publish_ramp(session, "replaced", 7, &(td_publish_options){.replace = true});
  ASSERT_OK(td_unpublish(session, "removed"));
  ASSERT_OK(td_copy_to_device(session, replaced, INTERPRETER, &copy, NULL));
  expect_ramp(session, copy, 100, 1);
  // From one file straight to another.
  ASSERT_OK(td_publish(session, "again", removed, NULL));
  td_release(session, replaced);
  ck_assert_uint_eq(report().live_bytes, 400 + 28);
  AWAIT(count_files("data/aside/*") == 0);
  expect_ramp(session, removed, 200, 1);
}

static const struct {
  off_t offset;  // From the end.
  td_code code;
  const char *words;
} damages[] = {{-1000, TD_DATA_LOSS, "an array does not match its checksum"},
               {-60, TD_DATA_LOSS, "its description does not match its checksum"},
               {-30, TD_DATA_LOSS, "its description has an impossible size"},
               {-16, TD_FAILED_PRECONDITION, "has version 0, and this server reads only 1"},
               {0, TD_DATA_LOSS, "cut short"}};

static td_status use_name(const char *name, bool runs) {
  td_handle value = 0;
  td_literal *literal = NULL;
  TD_TRY(td_lookup(session, name, &value, NULL));
  if (runs) {
    td_handle program = compile(session, CPU, scale_program(3 * MIB_OF_S32, 3, "x"));
    return td_execute(session, program, TD_HANDLES(value), NULL, NULL, NULL);
  }
  td_status status = td_download(session, value, &literal, NULL);
  td_literal_free(literal);
  return status;
}

// It is downloaded, or loaded for a run, which if it is shared makes an image.
START_TEST(a_damaged_file_fails_only_its_name_and_is_kept) {
  size_t kind = _i < 2 ? 0 : (size_t)_i - 2;
  bool runs = _i < 2, is_shared = _i % 2;
  start();
  publish_ramp(session, "bad", 3 * MIB_OF_S32, &(td_publish_options){is_shared});
  publish_ramp(session, "good", 1000, NULL);
  end_server(SIGKILL);
  damage_file(file_of("bad"), damages[kind].offset);
  start();
  for (int i = 0; i < 2; i++) ASSERT_FAILS(use_name("bad", runs), damages[kind].code, damages[kind].words);
  expect_ramp(session, look_up(session, "good"), 1000, 1);
  ck_assert_ptr_nonnull(strstr(server_log(), td_arena_printf(&arena, "error damage file=%s", file_of("bad"))));
  if (is_shared) ASSERT_OK(td_unpublish(session, "bad"));
  publish_ramp(session, "bad", 5, &(td_publish_options){.replace = true});
  restart_server(SIGKILL);
  expect_ramp(session, look_up(session, "bad"), 5, 1);
  ck_assert_uint_eq(count_files("data/*-bad-*.damaged"), 1);
}

START_TEST(a_second_name_of_a_value_needs_only_its_own_file) {
  start();
  publish_ramp(session, "first", 1000, NULL);
  restart_server(SIGKILL);
  td_handle value = look_up(session, "first");
  ASSERT_OK(td_publish(session, "second", value, NULL));
  td_release(session, value);
  if (_i) {
    damage_file(file_of("first"), damages[0].offset);
    ASSERT_FAILS(use_name("first", false), damages[0].code, damages[0].words);
  } else {
    ASSERT_OK(td_unpublish(session, "first"));
    struct stat about;
    ck_assert_int_eq(stat(file_of("second"), &about), 0);
    ck_assert_uint_eq(report().disk_used, about.st_size);
  }
  expect_ramp(session, look_up(session, "second"), 1000, 1);
}

START_TEST(an_image_that_cannot_be_filled_loses_no_array) {
  start();
  publish_ramp(session, "bad", MIB_OF_S32, NULL);
  restart_server(SIGKILL);
  damage_file(file_of("bad"), damages[0].offset);
  td_handle good = upload_ramp(session, CPU, 2 * MIB_OF_S32), bad = look_up(session, "bad"), pair = 0, result = 0;
  ASSERT_OK(td_construct_tuple(session, CPU, TD_HANDLES(good, bad), &pair));
  ASSERT_OK(td_publish(session, "pair", pair, &(td_publish_options){.shared = true, .memory_only = true}));
  td_handle program = compile(session, CPU, scale_program(MIB_OF_S32, 3, "x"));
  ASSERT_FAILS(td_execute(session, program, TD_HANDLES(bad), NULL, NULL, NULL), damages[0].code, damages[0].words);
  program = compile(session, CPU, scale_program(2 * MIB_OF_S32, 3, "x"));
  ASSERT_OK(td_execute(session, program, TD_HANDLES(good), NULL, &result, NULL));
  expect_ramp(session, result, 2 * MIB_OF_S32, 3);
}

START_TEST(damage_to_a_replaced_value_is_not_blamed_on_the_new_file) {
  start();
  publish_ramp(session, "w", 1000, NULL);
  restart_server(SIGKILL);
  damage_file(file_of("w"), damages[0].offset);
  td_handle old = look_up(session, "w");
  publish_ramp(session, "w", 5, &(td_publish_options){.replace = true});
  ASSERT_FAILS(td_download(session, old, &(td_literal *){0}, NULL), damages[0].code, damages[0].words);
  AWAIT(strstr(server_log(), "error damage"));
  ck_assert_ptr_nonnull(strstr(server_log(), td_arena_printf(&arena, "error damage file=%s", path_of("data/aside/"))));
  expect_ramp(session, look_up(session, "w"), 5, 1);
}

START_TEST(each_user_has_a_disk_limit_which_outlasts_a_restart) {
  const char *const *flags = FLAGS("--user-disk-limit", "3M");
  start_team_server(flags);
  td_session *alice = open_as("alice");
  publish_ramp(alice, "w", 2 * MIB_OF_S32, NULL);
  publish_ramp(alice, "w", 2 * MIB_OF_S32 + 1, &(td_publish_options){.replace = true});
  td_disconnect(alice);
  end_server(SIGKILL);
  start_team_server(flags);
  td_session *bob = open_as("bob");
  alice = open_as("alice");
  td_handle more = upload_ramp(alice, CPU, MIB_OF_S32);
  ASSERT_FAILS(td_publish(alice, "more", more, NULL), TD_RESOURCE_EXHAUSTED,
               "more needs 1.0 MiB on the server's disk, and 2.0 MiB are stored of user alice's limit of 3.0 MiB");
  ASSERT_OK(td_publish(alice, "more", more, &(td_publish_options){.memory_only = true}));
  publish_ramp(bob, "w", 2 * MIB_OF_S32, NULL);
  ASSERT_FAILS(td_lookup(bob, "alice:w", NULL, NULL), TD_NOT_FOUND, "not shared");
  ASSERT_OK(td_unpublish(alice, "w"));
  ASSERT_OK(td_publish(alice, "more", more, &(td_publish_options){.replace = true}));
  td_disconnect(alice);
  td_disconnect(bob);
}

static const char *address_of(const char *name) {
  return td_arena_printf(&arena, "unix:%s", path_of(name));
}

typedef struct running {
  pid_t pid;
  td_session *session;
} running;

// With the default data folder.
static running start_at(const char *name) {
  const char *log = td_arena_printf(&arena, "%s.log", name);
  running self = {spawn_server(log, FLAGS("--listen", address_of(name), "--state-dir", path_of("state")))};
  AWAIT(strstr(read_file(path_of(log)), "listen address"));
  ASSERT_OK(td_connect(&(td_connect_options){address_of(name)}, &self.session));
  return self;
}

static void stop(running self) {
  td_disconnect(self.session);
  kill(self.pid, SIGTERM);
  ck_assert_int_eq(wait_for_exit(self.pid), 0);
}

START_TEST(two_servers_never_write_one_folder_and_each_finds_its_own_again) {
  running first = start_at("first"), second = start_at("second");
  publish_ramp(first.session, "w", 3, NULL);
  publish_ramp(second.session, "w", 4, NULL);
  ck_assert(count_files("state/data/*.safetensors") == 1);
  const char *const *flags = FLAGS("--listen", server_address(), "--data-dir", path_of("state/data"));
  ck_assert_int_eq(wait_for_exit(spawn_server("log", flags)), 1);
  ck_assert_ptr_nonnull(strstr(server_log(), "another server uses the data folder"));
  stop(first);
  stop(second);

  second = start_at("second");
  first = start_at("first");
  expect_ramp(first.session, look_up(first.session, "w"), 3, 1);
  expect_ramp(second.session, look_up(second.session, "w"), 4, 1);
  stop(second);
  stop(first);

  running moved = start_at("moved");
  expect_ramp(moved.session, look_up(moved.session, "w"), 3, 1);
  first = start_at("first");
  ASSERT_FAILS(td_publish(first.session, "more", upload_ramp(first.session, CPU, 1), NULL), TD_FAILED_PRECONDITION,
               "another server uses the data folder");
  stop(first);
  stop(moved);
}

START_TEST(without_a_usable_folder_a_name_must_be_in_memory_only) {
  write_file(path_of("file"), "");
  start_server(FLAGS("--state-dir", path_of("file/state")));
  td_handle ramp = upload_ramp(session, CPU, 3);
  ASSERT_FAILS(td_publish(session, "w", ramp, NULL), TD_FAILED_PRECONDITION,
               "file/state/data: Not a directory; start this server with a --data-dir of its own");
  ASSERT_FAILS(td_publish_queue(session, "w", (td_feed_queue){CPU}, NULL), TD_FAILED_PRECONDITION, "in memory only");
  ASSERT_OK(td_publish(session, "w", ramp, &(td_publish_options){.memory_only = true}));
  expect_ramp(session, look_up(session, "w"), 3, 1);
}

START_TEST(a_new_server_waits_for_one_that_is_stopping) {
  start_server(FLAGS("--data-dir", path_of("data"), "--drain-timeout", "100"));
  ASSERT_OK(td_publish(session, "w", upload_ramp(session, CPU, 3), NULL));
  pid_t old = server_pid;
  kill(old, SIGTERM);
  AWAIT(strstr(server_log(), "drain"));
  server_pid = spawn_server("log", FLAGS("--listen", server_address(), "--data-dir", path_of("data")));
  AWAIT(strstr(server_log(), "waiting for a server that is stopping"));
  td_disconnect(session);
  ck_assert_int_eq(wait_for_exit(old), 0);
  AWAIT(try_connecting());
  expect_ramp(session, look_up(session, "w"), 3, 1);
}

START_TEST(a_private_server_leaves_nothing) {
  td_private_server *server = NULL;
  setenv("XDG_STATE_HOME", path_of(""), 1);
  ASSERT_OK(td_private_server_start(&(td_private_server_options){server_program}, &server));
  ASSERT_OK(td_connect(&(td_connect_options){td_private_server_address(server)}, &session));
  publish_ramp(session, "w", 3, NULL);
  ck_assert(!report().stores_names);
  ASSERT_OK(td_private_server_stop(server));
  ck_assert_uint_eq(count_files("*"), 0);
}

// ---- Queues ----

static const char negation[] =
    "HloModule negation\nENTRY main {\n t = token[] after-all()\n fed = (s32[], token[]) infeed(t)\n"
    " x = s32[] get-tuple-element(fed), index=0\n u = token[] get-tuple-element(fed), index=1\n"
    " y = s32[] negate(x)\n ROOT done = token[] outfeed(y, u), outfeed_shape=s32[]\n}\n";

static td_status negate_entry(void) {
  return td_execute(session, compile(session, CPU, negation), TD_NO_HANDLES, NULL, NULL, NULL);
}

// A session that is left open would hold up the stop.
static void stop_and_start(void) {
  td_disconnect(session);
  session = NULL;
  restart_server(SIGTERM);
}

static void expect_summary(const char *name, const char *summary) {
  td_published *about = NULL;
  ASSERT_OK(td_lookup(session, name, NULL, &about));
  ck_assert_str_eq(about->summary, summary);
  td_free(about);
}

START_TEST(a_queues_entries_outlast_an_orderly_restart_and_never_come_twice) {
  start();
  td_feed_queue queue = {CPU};
  ASSERT_OK(td_publish_queue(session, "jobs", queue, NULL));
  ASSERT_OK(td_publish_queue(session, "alias", queue, NULL));
  for (int32_t i = 1; i <= 3; i++) ASSERT_OK(td_infeed_put(session, queue, TD_LITERAL(TD_SCALAR(TD_S32), &i), NULL));
  ASSERT_OK(negate_entry());
  ASSERT_OK(td_infeed_close(session, queue));
  stop_and_start();
  restart_server(SIGKILL);
  stop_and_start();
  ASSERT_OK(td_unpublish(session, "jobs"));
  expect_summary("alias", "queue: 2 in (closed), 1 out");
  ASSERT_OK(td_attach_queue(session, "alias", 0, &queue));
  ASSERT_OK(negate_entry());
  stop_and_start();
  ASSERT_OK(td_attach_queue(session, "alias", 0, &queue));
  ASSERT_OK(negate_entry());
  ASSERT_FAILS(negate_entry(), TD_OUT_OF_RANGE, "closed and empty");
  for (int32_t i = -1; i >= -3; i--) {
    td_literal *entry = NULL;
    ASSERT_OK(td_outfeed_take(session, queue, &entry, NULL));
    ASSERT_OK(td_literal_expect_equal(*entry, TD_LITERAL(TD_SCALAR(TD_S32), &i)));
    td_literal_free(entry);
  }
  AWAIT(count_files("data/entries.*") == 0);
  restart_server(SIGKILL);
  expect_summary("alias", "queue: 0 in, 0 out");
}

START_TEST(damaged_entries_fail_their_queue_and_are_kept) {
  start();
  td_feed_queue queue = {CPU};
  td_literal entry = TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){7});
  ASSERT_OK(td_publish_queue(session, "jobs", queue, NULL));
  ASSERT_OK(td_infeed_put(session, queue, entry, NULL));
  stop_and_start();
  const char *entries = find_file("data/entries.*");
  damage_file(entries, damages[1].offset);
  stop_and_start();
  ASSERT_FAILS(td_attach_queue(session, "jobs", 0, &queue), damages[1].code, damages[1].words);
  stop_and_start();
  damage_file(entries, damages[1].offset);  // Which mends it.
  stop_and_start();
  expect_summary("jobs", "queue: 1 in, 0 out");
  ASSERT_OK(td_unpublish(session, "jobs"));
}

// ---- The first version of the format ----

#define FIRST_NAME "ann-w-25f4d37f23064761db88af97379688be.safetensors"
static const char first_file[] =
    "8\001\000\000\000\000\000\000{\"0\":{\"dtype\":\"I32\",\"shape\":[3],\"data_offsets\":[0,12]},\"__tensord__\":"
    "{\"dtype\":\"U8\",\"shape\":[120],\"data_offsets\":[12,132]}}                                                 "
    "                                                                                                              "
    "                               \000\000\000\000\001\000\000\000\002\000\000\000\012\012\020\004\032\001\003*"
    "\003\012\001\000\022\001\000\030\300\002\"\010\021\311\331\221\001c\320\367\012\003ann\022\001w\030\001\"\003c"
    "pu)\341\353\032\031\330\353\223\0270\207\277\351\246\365\201\300\373\0308\014B\006s32[3]\034\000\000\000\000"
    "\000\000\000\314V7\025\377z\236[,\000\000\000\000\000\000\000/c\322\320\320\271]\355\001\000\000\000\000\000"
    "\000\000tensord\012";

START_TEST(a_file_of_the_first_version_opens) {
  ck_assert_int_eq(mkdir(path_of("data"), 0700), 0);
  FILE *file = fopen(path_of("data/" FIRST_NAME), "we");
  ck_assert(fwrite(first_file, sizeof first_file - 1, 1, file) == 1 && fclose(file) == 0);
  start();
  expect_ramp(session, look_up(session, "ann:w"), 3, 1);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("store");
  TCase *tests = add_case(suite, "store");
  tcase_add_loop_test(tests, a_tree_outlasts_a_crash_and_is_loaded_only_for_a_run, 0, DEVICE_COUNT);
  tcase_add_test(tests, the_same_value_can_be_published_again_once_after_a_restart);
  tcase_add_test(tests, any_name_stays_in_the_folder_and_in_its_order);
  tcase_add_test(tests, the_deepest_tuple_is_read_back);
  tcase_add_test(tests, a_file_is_safetensors);
  tcase_add_test(tests, a_handle_outlasts_its_name_and_then_the_file_goes);
  tcase_add_loop_test(tests, a_damaged_file_fails_only_its_name_and_is_kept, 0, 2 + TD_COUNT(damages));
  tcase_add_loop_test(tests, a_second_name_of_a_value_needs_only_its_own_file, 0, 2);
  tcase_add_test(tests, an_image_that_cannot_be_filled_loses_no_array);
  tcase_add_test(tests, damage_to_a_replaced_value_is_not_blamed_on_the_new_file);
  tcase_add_test(tests, each_user_has_a_disk_limit_which_outlasts_a_restart);
  tcase_add_test(tests, two_servers_never_write_one_folder_and_each_finds_its_own_again);
  tcase_add_test(tests, without_a_usable_folder_a_name_must_be_in_memory_only);
  tcase_add_test(tests, a_new_server_waits_for_one_that_is_stopping);
  tcase_add_test(tests, a_private_server_leaves_nothing);
  tcase_add_test(tests, a_queues_entries_outlast_an_orderly_restart_and_never_come_twice);
  tcase_add_test(tests, damaged_entries_fail_their_queue_and_are_kept);
  tcase_add_test(tests, a_file_of_the_first_version_opens);
  return suite;
}
