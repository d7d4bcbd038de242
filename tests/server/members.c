#include "tests/server/members.h"

#include <signal.h>

const td_job_secret secret = {"a secret"};
td_session *members[MEMBERS];
static pid_t second_server;

static bool try_second_server(void) {
  td_status status =
      td_connect(&(td_connect_options){td_arena_printf(&arena, "unix:%s", path_of("second"))}, &members[1]);
  td_status_free(status);
  return !status;
}

void start_servers(int timeout) {
  const char *seconds = td_arena_printf(&arena, "%d", timeout);
  make_two_hosts();
  enter_host(1);
  second_server =
      spawn_server("second log", FLAGS("--listen", td_arena_printf(&arena, "unix:%s", path_of("second")),
                                       "--job-network", HOSTS_SUBNET, "--peer-timeout", seconds, "--no-data-dir"));
  enter_host(0);
  start_team_server(FLAGS("--job-network", HOSTS_SUBNET, "--peer-timeout", seconds));
  members[0] = open_as("alice");
  AWAIT(try_second_server());
}

// The first has called the second before that knows who else there is.
void join(void) {
  td_member_address addresses[MEMBERS];
  td_future *first = NULL;
  for (uint32_t i = 0; i < MEMBERS; i++) ASSERT_OK(td_open_job(members[i], &secret, i, MEMBERS, &addresses[i]));
  ASSERT_OK(td_join_job(members[0], addresses, MEMBERS, &first));
  ck_assert(!td_future_is_ready(first, 0.02));
  ASSERT_OK(td_join_job(members[1], addresses, MEMBERS, NULL));
  ASSERT_OK(outcome_of(first));
}

void stop_second_server(int signal_number) {
  kill(second_server, signal_number);
  int status = wait_for_exit(second_server);
  ck_assert_msg(status == (signal_number == SIGKILL ? 128 + SIGKILL : 0), "%s", read_file(path_of("second log")));
  second_server = 0;
}

void leave(void) {
  for (size_t i = 0; i < MEMBERS; i++) td_disconnect(members[i]);
  if (second_server) stop_second_server(SIGTERM);
}
