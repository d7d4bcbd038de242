// Values and queues by name.
#include <unistd.h>

#include "core/base/limits.h"
#include "tests/server/peer.h"

static size_t count_names(td_session *asker) {
  td_published_list *list = NULL;
  ASSERT_OK(td_list_published(asker, &list));
  size_t count = list->count;
  td_free(list);
  return count;
}

START_TEST(a_value_outlives_its_publisher_in_one_copy) {
  start_server(NULL);
  td_session *publisher = open_session();
  td_handle tuple = 0, first = 0, parts[2];
  ASSERT_OK(td_construct_tuple(publisher, _i,
                               TD_HANDLES(upload_ramp(publisher, _i, 1000), upload_ramp(publisher, _i, 5)), &tuple));
  ASSERT_OK(td_publish(publisher, "models/caf\xc3\xa9", tuple,
                       &(td_publish_options){.leaf_names = FLAGS("w", "b"), .metadata = "{}"}));
  td_disconnect(publisher);
  AWAIT(report().clients == 0);
  td_published *about = NULL;
  ASSERT_OK(td_lookup(session, "models/caf\xc3\xa9", &first, &about));
  ck_assert(about->device == (uint32_t)_i && about->bytes == 4020 && about->leaf_name_count == 2);
  ck_assert(td_shape_equal(&about->shape, &TD_TUPLE_SHAPE(TD_SHAPE(TD_S32, 1000), TD_SHAPE(TD_S32, 5))));
  ck_assert(strcmp(about->leaf_names[1], "b") == 0 && strcmp(about->metadata, "{}") == 0);
  td_free(about);
  ASSERT_OK(td_deconstruct_tuple(session, look_up(session, "models/caf\xc3\xa9"), 2, parts));
  ck_assert_uint_eq(report().live_bytes, 4020);
  ASSERT_OK(td_unpublish(session, "models/caf\xc3\xa9"));
  ASSERT_FAILS(td_lookup(session, "models/caf\xc3\xa9", &first, NULL), TD_NOT_FOUND, "nothing is published");
  expect_ramp(session, parts[0], 1000, 1);
}

// Waits for an infeed of s32[], and then adds it to its argument.
static const char adder[] =
    "HloModule adder\nENTRY main {\n x = s32[100] parameter(0)\n t = token[] after-all()\n"
    " fed = (s32[], token[]) infeed(t)\n k = s32[] get-tuple-element(fed), index=0\n"
    " ks = s32[100] broadcast(k), dimensions={}\n ROOT y = s32[100] add(x, ks)\n}\n";

START_TEST(donation_never_changes_what_was_published) {
  start_server(NULL);
  td_session *other = open_session();
  td_handle mine = upload_ramp(session, CPU, 100), theirs = 0,
            scale = compile(session, CPU, scale_program(100, 3, "x"));
  td_execute_options donating = {.donate = true};
  ASSERT_OK(td_publish(session, "w", mine, NULL));
  ASSERT_OK(td_execute(session, scale, TD_HANDLES(mine), &donating, &mine, NULL));
  expect_ramp(session, mine, 100, 3);
  // In the end this session has the only handle, while the other's run still has to read the array.
  td_feed_queue queue = {CPU};
  td_shape *wanted = NULL;
  ASSERT_OK(
      td_execute(other, compile(other, CPU, adder), TD_HANDLES(look_up(other, "w")), &donating, &theirs, &queue.run));
  ASSERT_OK(td_infeed_wanted(other, queue, &wanted));
  mine = look_up(session, "w");
  ASSERT_OK(td_unpublish(session, "w"));
  ASSERT_OK(td_execute(session, scale, TD_HANDLES(mine), &donating, &mine, NULL));
  expect_ramp(session, mine, 100, 3);
  ASSERT_OK(td_infeed_put(other, queue, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){0}), NULL));
  expect_ramp(other, theirs, 100, 1);
  td_free(wanted);
  td_future_free(queue.run);
  td_disconnect(other);
}

START_TEST(wrong_names_and_kinds_are_refused) {
  start_server(NULL);
  td_handle value = upload_ramp(session, CPU, 4);
  ASSERT_FAILS(td_publish(session, "", value, NULL), TD_INVALID_ARGUMENT, "1 to 255 bytes");
  ASSERT_FAILS(td_publish(session, td_arena_printf(&arena, "%0256d", 0), value, NULL), TD_INVALID_ARGUMENT, "not 256");
  ASSERT_FAILS(td_publish(session, "bob:w", value, NULL), TD_INVALID_ARGUMENT, "':'");
  ASSERT_FAILS(td_publish(session, "a\nb", value, NULL), TD_INVALID_ARGUMENT, "control");
  ASSERT_FAILS(td_publish(session, "\xff", value, NULL), TD_INVALID_ARGUMENT, "UTF-8");
  ASSERT_FAILS(td_publish(session, "w", value, &(td_publish_options){.leaf_names = FLAGS("a", "b")}),
               TD_INVALID_ARGUMENT, "1 leaves, but 2");
  ASSERT_FAILS(td_publish(session, "w", compile(session, CPU, adder), NULL), TD_INVALID_ARGUMENT, "not a value");
  ASSERT_FAILS(td_publish(session, "w", upload_ramp(session, 9, 4), NULL), TD_NOT_FOUND, "no device");
  ASSERT_OK(td_publish(session, "w", value, NULL));
  ASSERT_FAILS(td_publish(session, "w", value, NULL), TD_ALREADY_EXISTS, "published already");
  ASSERT_OK(td_publish(session, "w", upload_ramp(session, CPU, 7), &(td_publish_options){.replace = true}));
  expect_ramp(session, look_up(session, "w"), 7, 1);
  ASSERT_OK(td_publish_queue(session, "q", (td_feed_queue){CPU, 1}, NULL));
  td_feed_queue queue = {CPU, 2};
  ASSERT_OK(td_infeed_close(session, queue));
  ASSERT_FAILS(td_attach_queue(session, "q", 2, &queue), TD_FAILED_PRECONDITION, "has a queue already");
  ASSERT_FAILS(td_attach_queue(session, "w", 0, &queue), TD_INVALID_ARGUMENT, "not a queue");
  ASSERT_FAILS(td_lookup(session, "q", &value, NULL), TD_INVALID_ARGUMENT, "not a value");
  for (int i = 0; i < 4200; i++) {
    ASSERT_OK(td_publish_queue(session, td_arena_printf(&arena, "%d", i), (td_feed_queue){CPU, 1},
                               &(td_publish_options){.memory_only = true}));
  }
  ck_assert_uint_eq(count_names(session), 4202);
}

START_TEST(names_are_private_unless_shared) {
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *bob = open_as("bob"), *olga = open_as("olga");
  td_handle value = 0;
  td_feed_queue queue;
  ASSERT_OK(td_publish(alice, "secret", upload_ramp(alice, CPU, 3), NULL));
  ASSERT_OK(td_publish_queue(alice, "jobs", (td_feed_queue){CPU}, NULL));
  ASSERT_OK(td_publish(alice, "open", upload_ramp(alice, CPU, 4), &(td_publish_options){.shared = true}));
  ASSERT_OK(td_publish(bob, "open", upload_ramp(bob, CPU, 5), NULL));
  ck_assert(count_names(alice) == 3 && count_names(bob) == 2 && count_names(olga) == 4);
  expect_ramp(bob, look_up(bob, "alice:open"), 4, 1);
  expect_ramp(bob, look_up(bob, "open"), 5, 1);
  ASSERT_FAILS(td_lookup(bob, "secret", &value, NULL), TD_NOT_FOUND, "");
  ASSERT_FAILS(td_lookup(bob, "alice:secret", &value, NULL), TD_NOT_FOUND, "or it is not shared");
  ASSERT_FAILS(td_lookup(bob, "nobody:secret", &value, NULL), TD_NOT_FOUND, "or it is not shared");
  ASSERT_FAILS(td_attach_queue(bob, "alice:jobs", 0, &queue), TD_NOT_FOUND, "");
  ASSERT_FAILS(td_unpublish(bob, "alice:secret"), TD_NOT_FOUND, "");
  ASSERT_FAILS(td_unpublish(bob, "alice:open"), TD_PERMISSION_DENIED, "only its user");
  ASSERT_FAILS(td_lookup(olga, "alice:secret", &value, NULL), TD_PERMISSION_DENIED, "not shared");
  ASSERT_OK(td_unpublish(olga, "alice:secret"));
  ck_assert_ptr_nonnull(strstr(server_log(), "owner=alice published=secret kind=value access=private"));
  td_disconnect(alice);
  td_disconnect(bob);
  td_disconnect(olga);
}

// With an executor for each guest, the arrays become an image, which takes the place of the publisher's copy.
START_TEST(users_share_one_copy_of_large_arrays) {
  enum { SIZE = 1 << 20, COUNT = 5, BYTES = COUNT * SIZE * 4 };
  start_team_server(FLAGS("--memory-limit", "32M", "--user-memory-limit", "32M"));
  td_session *users[] = {open_as("alice"), open_as("bob"), open_session()};
  td_handle parts[COUNT], tuple = 0, result = 0;
  td_session *publisher = users[1 + _i % 2];
  for (int i = 0; i < COUNT; i++) parts[i] = upload_ramp(publisher, CPU, SIZE);
  ASSERT_OK(td_construct_tuple(publisher, CPU, (td_handles){COUNT, parts}, &tuple));
  ASSERT_OK(td_publish(publisher, "w", tuple, &(td_publish_options){.shared = true, .memory_only = _i / 2}));
  td_published_list *list = NULL;
  ASSERT_OK(td_list_published(session, &list));
  const char *name = td_arena_printf(&arena, "%s:w", list->items[0].user);
  td_free(list);
  for (int u = 0; u < 3; u++) {
    ASSERT_OK(td_deconstruct_tuple(users[u], look_up(users[u], name), COUNT, parts));
    td_handle program = compile(users[u], CPU, scale_program(SIZE, 3, "x"));
    for (int i = 0; i < COUNT; i++) {
      ASSERT_OK(
          td_execute(users[u], program, TD_HANDLES(parts[i]), &(td_execute_options){.donate = true}, &result, NULL));
      expect_ramp(users[u], result, SIZE, 3);
      td_release(users[u], result);
    }
  }
  AWAIT(report().live_bytes == BYTES);
  for (int u = 0; u < 3; u++) td_disconnect(users[u]);
}

static const char echo[] =
    "HloModule echo\nENTRY main {\n t = token[] after-all()\n fed = (s32[], token[]) infeed(t)\n"
    " x = s32[] get-tuple-element(fed), index=0\n u = token[] get-tuple-element(fed), index=1\n"
    " y = s32[] negate(x)\n ROOT done = token[] outfeed(y, u), outfeed_shape=s32[]\n}\n";

static void expect_entry(td_session *reader, td_feed_queue queue, int32_t number) {
  td_literal *entry = NULL;
  ASSERT_OK(td_outfeed_take(reader, queue, &entry, NULL));
  ASSERT_OK(td_literal_expect_equal(*entry, TD_LITERAL(TD_SCALAR(TD_S32), &number)));
  td_literal_free(entry);
}

START_TEST(one_client_feeds_what_another_runs) {
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  td_feed_queue queue = {_i, 5}, runners;
  ASSERT_OK(td_infeed_put(alice, queue, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){1}), NULL));
  ASSERT_OK(td_publish_queue(alice, "jobs", queue, &(td_publish_options){.shared = true}));
  td_disconnect(alice);
  ASSERT_OK(td_attach_queue(session, "alice:jobs", 0, &runners));
  td_handle program = compile(session, _i, echo);
  td_future *runs[3];
  for (int i = 0; i < 3; i++)
    ASSERT_OK(td_execute(session, program, TD_NO_HANDLES, &(td_execute_options){_i}, NULL, &runs[i]));
  ASSERT_OK(outcome_of(runs[0]));
  ASSERT_OK(td_attach_queue(bob, "alice:jobs", 9, &queue));
  ASSERT_FAILS(td_publish_queue(bob, "mine", queue, NULL), TD_PERMISSION_DENIED, "another user's");
  ASSERT_OK(td_infeed_put(bob, queue, TD_LITERAL(TD_SCALAR(TD_S32), &(int32_t){2}), NULL));
  expect_entry(bob, queue, -1);
  expect_entry(bob, queue, -2);
  ASSERT_OK(td_infeed_close(bob, queue));
  ASSERT_OK(outcome_of(runs[1]));
  ASSERT_FAILS(outcome_of(runs[2]), TD_OUT_OF_RANGE, "closed and empty");
  td_disconnect(bob);
}

// The reader cancels, runs out of time or leaves, while the socket is full.
START_TEST(an_entry_whose_reader_fails_stays_first_in_its_queue) {
  enum { SIZE = 2 << 20 };
  start_server(NULL);
  td_feed_queue queue = {CPU};
  ASSERT_OK(td_publish_queue(session, "out", queue, NULL));
  const char *text =
      td_arena_printf(&arena,
                      "HloModule two\nENTRY main {\n t = token[] after-all()\n x = s32[%d] iota(), iota_dimension=0\n"
                      " u = token[] outfeed(x, t), outfeed_shape=s32[%d]\n y = s32[] constant(7)\n"
                      " ROOT v = token[] outfeed(y, u), outfeed_shape=s32[]\n}\n",
                      SIZE, SIZE);
  ASSERT_OK(td_execute(session, compile(session, CPU, text), TD_NO_HANDLES, NULL, NULL, NULL));
  int peer = greet();
  Td__Request *attach = NEW_CALL(lookup), *take = NEW_CALL(transfer_from_outfeed), *cancel = NEW_CALL(cancel);
  attach->lookup->name = "out";
  attach->lookup->target_case = TD__LOOKUP__TARGET_CHANNEL;
  attach->lookup->channel = td_message_new(&arena, &td__channel__descriptor);
  ASSERT_OK(call(peer, attach, NO_BYTES, NULL));
  take->timeout_ms = _i == 1 ? 50 : 0;
  send_request(peer, cancel->cancel->request = 1, take, NO_BYTES);
  ASSERT_OK(receive(peer, 1, NULL));
  if (_i == 0) send_request(peer, 2, cancel, NO_BYTES);
  if (_i < 2) AWAIT(strstr(server_log(), "call=TransferFromOutfeed"));
  close(peer);
  AWAIT(report().clients == 0);
  td_literal *entry = NULL;
  ASSERT_OK(td_outfeed_take(session, queue, &entry, NULL));
  ck_assert(td_shape_equal(&entry->shape, &TD_SHAPE(TD_S32, SIZE)));
  ck_assert_int_eq(((int32_t *)entry->leaves[0])[SIZE - 1], SIZE - 1);
  td_literal_free(entry);
  expect_entry(session, queue, 7);
}

static void add_request(td_text *frames, uint64_t id, const Td__Request *request) {
  td_bytes message = td_message_pack(&arena, &request->base);
  uint8_t prefix[TD_FRAME_PREFIX_BYTES];
  td_frame_encode((td_frame){(uint32_t)message.size, 0, id}, prefix);
  td_text_append(&arena, frames, prefix, sizeof prefix);
  td_text_append(&arena, frames, message.data, message.size);
}

// They come in one read, or are woken all at once. The name shows when the last has been served.
START_TEST(others_are_served_between_one_clients_costly_requests) {
  enum { DOUBLINGS = 15, WALKS = 100, LAST = 1000 };
  start_server(NULL);
  int peer = greet();
  td_text frames = {0};
  td_bytes byte = {"x", 1};
  send_request(peer, 1, upload_request(1, TD_SCALAR(TD_U8)), _i ? NO_BYTES : byte);
  Td__Request *pair = NEW_CALL(construct_tuple), *walk = NEW_CALL(get_shape), *publish = NEW_CALL(publish);
  pair->quiet = walk->quiet = true;
  pair->construct_tuple->n_elements = 2;
  for (uint64_t handle = 1; handle <= DOUBLINGS; handle++) {
    pair->construct_tuple->elements = (uint64_t[]){handle, handle};
    add_request(&frames, pair->construct_tuple->handle = handle + 1, pair);
  }
  publish->publish->name = "done";
  publish->publish->subject_case = TD__PUBLISH__SUBJECT_HANDLE;
  publish->publish->handle = walk->get_shape->handle = DOUBLINGS + 1;
  add_request(&frames, LAST - 1, NEW_CALL(get_status));
  for (uint64_t i = 0; i < WALKS; i++) add_request(&frames, 100 + i, walk);
  add_request(&frames, LAST, publish);
  if (!_i) ASSERT_OK(receive(peer, 1, NULL));
  send_bytes(peer, frames.items, frames.count);
  ASSERT_OK(receive(peer, LAST - 1, NULL));
  if (_i) {
    send_frame(peer, 1, NO_BYTES, byte);
    ASSERT_OK(receive(peer, 1, NULL));
  }
  ck_assert_uint_eq(count_names(session), 0);
  ASSERT_OK(receive(peer, LAST, NULL));
  close(peer);
}

static uint64_t bytes_of_other_client(void) {
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(session, &list));
  uint64_t bytes = list->clients[0].bytes;
  td_free(list);
  return bytes;
}

START_TEST(the_deepest_tuple_is_copied_read_and_counted) {
  start_server(NULL);
  td_session *owner = open_session();
  td_handle empty = upload_ramp(owner, CPU, 0), three = upload_ramp(owner, CPU, 3), tuple = upload_ramp(owner, CPU, 5);
  for (int i = 0; i < TD_MAX_TUPLE_DEPTH; i++) {
    td_handle inner = tuple;
    ASSERT_OK(td_construct_tuple(owner, CPU, TD_HANDLES(empty, inner, three), &tuple));
    td_release(owner, inner);
  }
  td_handle copy = 0;
  td_literal *read = NULL;
  ASSERT_OK(td_copy_to_device(owner, tuple, INTERPRETER, &copy, NULL));
  ASSERT_OK(td_download(owner, copy, &read, NULL));
  ck_assert_mem_eq(read->leaves[TD_MAX_TUPLE_DEPTH], ((int32_t[]){0, 1, 2, 3, 4}), 20);
  for (int i = 1; i <= TD_MAX_TUPLE_DEPTH; i++) {
    ck_assert_mem_eq(read->leaves[TD_MAX_TUPLE_DEPTH + i], ((int32_t[]){0, 1, 2}), 12);
  }
  td_literal_free(read);
  const uint64_t tuple_bytes = 20 + 12 * TD_MAX_TUPLE_DEPTH;
  AWAIT(bytes_of_other_client() == 12 + 2 * tuple_bytes);
  td_release(owner, copy);
  AWAIT(bytes_of_other_client() == 12 + tuple_bytes);
  td_disconnect(owner);
}

START_TEST(credit_goes_back_to_the_client_that_fed) {
  start_server(NULL);
  td_session *feeder = open_session();
  td_feed_queue queue = {CPU, .timeout_seconds = 0.05};
  td_literal *large = NULL;
  ASSERT_OK(td_literal_new(TD_SHAPE(TD_U8, 10 << 20), &large));
  ASSERT_OK(td_publish_queue(feeder, "jobs", queue, NULL));
  ASSERT_OK(td_infeed_put(feeder, queue, *large, NULL));
  ASSERT_FAILS(td_infeed_put(feeder, queue, *large, NULL), TD_DEADLINE_EXCEEDED, "full");
  ASSERT_OK(td_attach_queue(session, "jobs", 0, &queue));
  ASSERT_FAILS(td_execute(session, compile(session, CPU, echo), TD_NO_HANDLES, NULL, NULL, NULL), TD_INVALID_ARGUMENT,
               "holds u8[");
  ASSERT_OK(td_infeed_put(feeder, queue, *large, NULL));
  td_literal_free(large);
  td_disconnect(feeder);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("publish");
  TCase *tests = add_case(suite, "publish");
  tcase_add_loop_test(tests, a_value_outlives_its_publisher_in_one_copy, 0, DEVICE_COUNT);
  tcase_add_test(tests, donation_never_changes_what_was_published);
  tcase_add_test(tests, wrong_names_and_kinds_are_refused);
  tcase_add_test(tests, names_are_private_unless_shared);
  tcase_add_loop_test(tests, users_share_one_copy_of_large_arrays, 0, 4);
  tcase_add_loop_test(tests, one_client_feeds_what_another_runs, 0, DEVICE_COUNT);
  tcase_add_loop_test(tests, an_entry_whose_reader_fails_stays_first_in_its_queue, 0, 3);
  tcase_add_loop_test(tests, others_are_served_between_one_clients_costly_requests, 0, 2);
  tcase_add_test(tests, the_deepest_tuple_is_copied_read_and_counted);
  tcase_add_test(tests, credit_goes_back_to_the_client_that_fed);
  return suite;
}
