// Exchanges between the members of a job, without servers or programs.
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/devices/members.h"
#include "tests/support/testing.h"

enum { MOST_RANKS = 6, MOST_ARRAYS = 6, PATIENT = 600, LARGE = 1 << 20 };

static td_arena arena;
static test_member members[MOST_MEMBERS];
static uint32_t member_count;

static void start_job(uint32_t count) {
  open_members(members, member_count = count, "secret", PATIENT);
  join_members(members, count);
  for (uint32_t i = 0; i < count; i++) ASSERT_OK(members[i].loss);
}

static void clean_up(void) {
  close_members(members, member_count);
  td_arena_free(&arena);
}

// One group, whose ranks are in the reverse order.
static const td_exchange *make_exchange(Td__Exchange__Kind kind, size_t ranks, const uint64_t *sizes, size_t count) {
  uint32_t order[MOST_RANKS];
  int32_t sources[MOST_RANKS];
  for (size_t i = 0; i < ranks; i++) {
    order[i] = (uint32_t)(ranks - 1 - i);
    sources[i] = rand() % (int)(ranks + 1) - 1;  // NOLINT(cert-msc30-c,cert-msc50-cpp)
  }
  Td__Exchange__Group group = TD__EXCHANGE__GROUP__INIT, *groups[] = {&group};
  group.n_ranks = ranks;
  group.ranks = order;
  Td__Exchange source = TD__EXCHANGE__INIT;
  source.kind = kind;
  source.type = TD_F32;
  source.n_groups = 1;
  source.groups = groups;
  source.n_piece_bytes = count;
  source.piece_bytes = (uint64_t *)sizes;
  source.n_sources = kind == TD__EXCHANGE__KIND__PERMUTE ? ranks : 0;
  source.sources = sources;
  td_exchange *exchange = TD_NEW(&arena, td_exchange, 1);
  ASSERT_OK(td_exchange_decode(&arena, &source, 0, ranks, exchange));
  return exchange;
}

static const td_exchange *make_sum(size_t ranks, uint64_t bytes) {
  return make_exchange(TD__EXCHANGE__KIND__ALL_REDUCE, ranks, &bytes, 1);
}

// The same numbers each time. Their sizes differ so much that the order of a sum shows in its bits.
static void *const *const *make_slices(const td_exchange *exchange, bool is_in_place) {
  void ***slices = TD_NEW(&arena, void **, exchange->rank_count);
  uint32_t state = 1;
  for (size_t position = 0; position < exchange->rank_count; position++) {
    void **own = slices[position] = TD_NEW(&arena, void *, td_exchange_slice_count(exchange));
    for (size_t i = 0; i < td_exchange_slice_count(exchange); i++) {
      size_t count = td_exchange_slice_bytes(exchange, i) / sizeof(uint32_t);
      uint32_t *bits = own[i] = i % 2 && is_in_place ? own[i - 1] : TD_NEW(&arena, uint32_t, count);
      for (size_t j = 0; j < count; j++) bits[j] = ((state = state * 1664525 + 1013904223) & 0x83ffffff) | 0x3c000000;
    }
  }
  return (void *const *const *)slices;
}

static void check_exchange(uint64_t launch, const td_exchange *exchange, bool is_in_place) {
  void *const *const *actual = make_slices(exchange, is_in_place), *const *const *expected =
                                                                       make_slices(exchange, is_in_place);
  td_exchange_run_tiles(exchange, exchange->groups, expected, 0, td_exchange_tile_count(exchange, exchange->groups));
  test_exchange parts[MOST_MEMBERS];
  for (uint32_t i = 0; i < member_count; i++) start_exchange(&parts[i], &members[i], launch, exchange, actual);
  for (uint32_t i = 0; i < member_count; i++) ASSERT_OK(await_exchange(&parts[i]));
  for (size_t position = 0; position < exchange->rank_count; position++) {
    for (size_t i = 0; i < td_exchange_slice_count(exchange); i++) {
      ck_assert_msg(memcmp(actual[position][i], expected[position][i], td_exchange_slice_bytes(exchange, i)) == 0,
                    "kind %d: slice %zu at position %zu differs", exchange->kind, i, position);
    }
  }
}

static void begin_everywhere(uint64_t launch, const uint32_t *owners, size_t ranks) {
  for (uint32_t i = 0; i < member_count; i++) begin_launch(&members[i], launch, owners, ranks);
}

static const uint32_t one_each[] = {0, 1, 2, 3};

// The job goes on after a launch has failed.
static void check_job_works(void) {
  begin_everywhere(99, one_each, member_count);
  check_exchange(99, make_sum(member_count, 100000), false);
  for (uint32_t i = 0; i < member_count; i++) end_launch(&members[i], 99, NULL);
}

START_TEST(exchanges_have_the_bits_that_they_have_on_one_host) {
  static const struct {
    uint32_t members, ranks, owners[MOST_RANKS];
  } placements[] = {{2, 2, {0, 1}}, {3, 5, {1, 0, 2, 0, 0}}};
  static const uint64_t sizes[][MOST_ARRAYS] = {{4}, {12, 400, 8, 40004, 16, 20}, {600004, 4}};
  static const size_t counts[] = {1, 6, 2};
  size_t ranks = placements[_i].ranks;
  start_job(placements[_i].members);
  begin_everywhere(1, placements[_i].owners, ranks);
  for (Td__Exchange__Kind kind = 0; kind <= TD__EXCHANGE__KIND__PERMUTE; kind++) {
    for (size_t i = 0; i < TD_COUNT(sizes); i++) {
      const td_exchange *exchange = make_exchange(kind, ranks, sizes[i], counts[i]);
      check_exchange(1, exchange, false);
      if (kind == TD__EXCHANGE__KIND__ALL_REDUCE) check_exchange(1, exchange, true);
      td_arena_free(&arena);
    }
  }
  check_exchange(1, make_sum(ranks, (16 << 20) / ranks / ranks / 4 * 8), true);
}

START_TEST(a_failure_reaches_the_others_and_gives_their_buffers_back) {
  start_job(3);
  const td_exchange *sum = make_sum(3, LARGE);
  test_exchange parts[2];
  for (uint32_t i = 0; i < 2; i++) {
    begin_launch(&members[i], 1, one_each, 3);
    start_exchange(&parts[i], &members[i], 1, sum, make_slices(sum, false));
  }
  // Member 2 has not even begun, so the data that is offered to it waits.
  end_launch(&members[0], 1, td_error(TD_RESOURCE_EXHAUSTED, "no room"));
  td_status_free(await_exchange(&parts[0]));
  ASSERT_FAILS(await_exchange(&parts[1]), TD_ABORTED, "failed at member 0 of the job: no room");
  begin_launch(&members[2], 1, one_each, 3);
  AWAIT_MEMBER(members[2].failure);
  ASSERT_FAILS(td_status_clone(members[2].failure), TD_ABORTED, "no room");
  for (uint32_t i = 1; i < 3; i++) end_launch(&members[i], 1, td_status_clone(members[i].failure));
  check_job_works();
}

static void expect_mismatch(td_status cause, const char *words) {
  td_code code = td_status_code(cause);
  ck_assert_msg(strstr(td_status_message(cause), words), "%s", td_status_message(cause));
  ASSERT_FAILS(cause, code, "runs do not match");
}

START_TEST(runs_that_do_not_match_fail) {
  static const char *const causes[] = {"runs launch", "place the ranks differently", "the others do not come to",
                                       "has ended its run"};
  start_job(2);
  uint64_t id = _i == 0 ? 2 : 1;
  const td_exchange *sum = make_sum(2, LARGE), *other_sum = make_sum(2, _i == 2 ? 8 : LARGE);
  test_exchange parts[2];
  begin_launch(&members[0], 1, one_each, 2);
  begin_launch(&members[1], id, _i == 1 ? (const uint32_t[]){1, 0} : one_each, 2);
  if (_i == 3) end_launch(&members[1], id, NULL);
  start_exchange(&parts[0], &members[0], 1, sum, make_slices(sum, false));
  start_exchange(&parts[1], &members[1], id, other_sum, make_slices(other_sum, false));
  expect_mismatch(await_exchange(&parts[0]), causes[_i]);
  td_status_free(await_exchange(&parts[1]));
  end_launch(&members[0], 1, NULL);
  end_launch(&members[1], id, NULL);
  check_job_works();
}

START_TEST(a_member_that_leaves_fails_only_the_launches_that_it_is_in) {
  start_job(3);
  const td_exchange *sum = make_sum(2, LARGE);
  test_exchange part;
  begin_launch(&members[0], 1, (const uint32_t[]){0, 2}, 2);
  start_exchange(&part, &members[0], 1, sum, make_slices(sum, false));
  close_members(&members[--member_count], 1);
  ASSERT_FAILS(await_exchange(&part), TD_UNAVAILABLE, "member 2 has left the job");
  check_job_works();
}

START_TEST(exchanges_wait_for_their_users_share) {
  start_job(2);
  const td_exchange *sum = make_sum(2, LARGE);
  test_exchange parts[2];
  allotment.threads = 0;
  begin_everywhere(1, one_each, 2);
  for (uint32_t i = 0; i < 2; i++) start_exchange(&parts[i], &members[i], 1, sum, make_slices(sum, false));
  AWAIT_MEMBER(allotment.wanted == 2 && allotment.has_moved);
  poll(NULL, 0, 60);
  ck_assert(!parts[0].is_done && !parts[1].is_done);
  allotment.threads = 1;
  for (uint32_t i = 0; i < 2; i++) ASSERT_OK(await_exchange(&parts[i]));
}

START_TEST(members_share_bytes) {
  start_job(3);
  begin_everywhere(1, one_each, 3);
  for (uint32_t i = 0; i < 3; i++)
    tell_member(&members[i], (td_link_message){TD_JOB_SHARE, .detail = 1, .bytes = i ? 3 : 0}, i == 1 ? "one" : "two");
  for (uint32_t i = 0; i < 3; i++) {
    AWAIT_MEMBER(members[i].has_shared);
    ck_assert_str_eq(members[i].shared, "one");
  }
}

START_TEST(a_connection_without_the_secret_is_closed) {
  start_job(2);
  for (size_t bytes = 1; bytes <= 4096; bytes *= 8) {
    int socket = td_job_network_dial(members[0].endpoint, members[0].endpoint);
    char zeros[4096] = {0};
    poll(&(struct pollfd){socket, POLLOUT}, 1, -1);
    ck_assert_int_eq(write(socket, zeros, bytes), bytes);
    poll(&(struct pollfd){socket, POLLIN}, 1, -1);
    ck_assert_int_le(read(socket, zeros, 1), 0);
    close(socket);
  }
  check_job_works();
}

START_TEST(another_jobs_member_cannot_take_a_place) {
  start_job(2);
  test_member others[2];
  open_members(others, 2, "another secret", PATIENT);
  // They are given a wrong address, or the right one with a wrong port.
  if (_i == 0) others[1].address = members[1].address;
  for (size_t i = 0; _i == 1 && i < 2; i++) others[i].endpoint = members[i].endpoint;
  join_members(others, 2);
  ASSERT_FAILS(td_status_clone(others[0].loss), _i ? TD_UNAVAILABLE : TD_UNAUTHENTICATED, "this job");
  close_members(others, 2);
  check_job_works();
}

START_TEST(a_network_is_a_subnet_and_ports) {
  td_job_network network = {0};
  td_job_interface found;
  td_endpoint endpoint;
  ASSERT_FAILS(td_job_network_find(&network, &found), TD_FAILED_PRECONDITION, "--job-network SUBNET");
  static const char *const wrong[] = {"", "eth0", "10.0.0.0", "10.0.0.0/", "10.0.0.0/0", "10.0.0.0/33", "::/8x"};
  for (size_t i = 0; i < TD_COUNT(wrong); i++)
    ASSERT_FAILS(td_job_network_parse(wrong[i], &network), TD_INVALID_ARGUMENT, "expected a subnet");
  ASSERT_FAILS(td_job_network_parse_ports("9-8", &network), TD_INVALID_ARGUMENT, "range of ports");
  ASSERT_OK(td_job_network_parse_ports("8-9", &network));
  ASSERT_OK(td_job_network_parse("2001:db8::/33", &network));
  ASSERT_OK(td_job_network_locate(&network, "2001:db8:7fff::1", 9, &endpoint));
  ck_assert_str_eq(td_endpoint_host(&endpoint).text, "2001:db8:7fff::1");
  ASSERT_FAILS(td_job_network_locate(&network, "2001:db8:8000::1", 9, &endpoint), TD_PERMISSION_DENIED, "outside");
  ASSERT_FAILS(td_job_network_locate(&network, "2001:db8::1", 10, &endpoint), TD_PERMISSION_DENIED, "outside");
  ASSERT_FAILS(td_job_network_locate(&network, "32.1.13.184", 9, &endpoint), TD_PERMISSION_DENIED, "outside");
  ASSERT_FAILS(td_job_network_find(&network, &found), TD_FAILED_PRECONDITION, "no address in its job network");
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("job");
  TCase *tests = tcase_create("job");
  tcase_add_checked_fixture(tests, NULL, clean_up);
  tcase_add_loop_test(tests, exchanges_have_the_bits_that_they_have_on_one_host, 0, 2);
  tcase_add_test(tests, a_failure_reaches_the_others_and_gives_their_buffers_back);
  tcase_add_loop_test(tests, runs_that_do_not_match_fail, 0, 4);
  tcase_add_test(tests, a_member_that_leaves_fails_only_the_launches_that_it_is_in);
  tcase_add_test(tests, exchanges_wait_for_their_users_share);
  tcase_add_test(tests, members_share_bytes);
  tcase_add_test(tests, a_connection_without_the_secret_is_closed);
  tcase_add_loop_test(tests, another_jobs_member_cannot_take_a_place, 0, 2);
  tcase_add_test(tests, a_network_is_a_subnet_and_ports);
  suite_add_tcase(suite, tests);
  return suite;
}
