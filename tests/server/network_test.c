// A client on another host: two network namespaces of the test's own, joined by a link that it can cut.
#include <stdlib.h>
#include <unistd.h>

#include "tests/server/hosts.h"
#include "tests/server/peer.h"

#define SERVER_HOST "192.0.2.1"

// Leaves the test on the client's host, and returns the server's address.
static const char *start_two_hosts(void) {
  make_two_hosts();
  start_team_server(FLAGS("--listen", "0.0.0.0:7070", "--peer-timeout", "1"));
  enter_host(1);
  return SERVER_HOST ":7070";
}

static td_status connect_as(const char *address, const char *user, td_session **remote) {
  return td_connect(&(td_connect_options){address, .token_file = path_of(user)}, remote);
}

START_TEST(a_client_whose_link_is_cut_is_dropped) {
  enum { SIZE = 4 << 20 };
  const char *address = start_two_hosts();
  td_session *waiting = NULL, *stalled = NULL;
  ASSERT_OK(connect_as(address, "alice", &waiting));
  ASSERT_OK(connect_as(address, "bob", &stalled));
  run_scale(waiting, CPU, 100000, 3, "x");
  td_future *run = hold_memory(waiting, 100), *download = NULL;
  td_literal *unread = NULL;
  ASSERT_OK(td_download(stalled, upload_ramp(stalled, CPU, SIZE), &unread, &download));
  // Neither waiting nor leaving data unread is taken for vanishing.
  ck_assert(!td_future_is_ready(run, 2));
  ck_assert_uint_eq(report().clients, 2);
  cut_link();
  AWAIT(report().clients == 0 && report().live_bytes == 0);
  ck_assert_ptr_nonnull(strstr(server_log(), "the peer has vanished"));
  td_future_free(run);
  td_future_free(download);
  td_disconnect(waiting);
  td_disconnect(stalled);
}

static void certify(const char *name) {
  run_program(FLAGS("openssl", "req", "-x509", "-new", "-key", path_of("state/key.pem"), "-subj", "/CN=test", "-addext",
                    td_arena_printf(&arena, "subjectAltName=IP:%s", name), "-out", path_of("next.pem")));
  ck_assert_int_eq(rename(path_of("next.pem"), path_of("state/certificate.pem")), 0);
}

START_TEST(another_host_needs_tls_and_a_verified_certificate) {
  const char *address = start_two_hosts(), *text = read_file(path_of("alice"));
  int peer = dial_to(address);
  send_request(peer, 1, NEW_CALL(hello), NO_BYTES);
  ASSERT_FAILS(receive(peer, 0, NULL), TD_UNAUTHENTICATED, "must use TLS");
  expect_end(peer);

  write_file(path_of("bare"), td_arena_printf(&arena, "%.*s", (int)strcspn(text, "\n"), text));
  td_session *remote = NULL;
  ASSERT_FAILS(td_connect(&(td_connect_options){address, .token_file = ""}, &remote), TD_UNAUTHENTICATED,
               "needs a token");
  ASSERT_FAILS(connect_as(address, "bare", &remote), TD_UNAUTHENTICATED, "not trusted (self-signed");
  setenv("SSL_CERT_FILE", path_of("state/certificate.pem"), 1);
  certify("192.0.2.9");
  ASSERT_FAILS(connect_as(address, "bare", &remote), TD_UNAUTHENTICATED, "mismatch");
  certify(SERVER_HOST);
  ASSERT_OK(connect_as(address, "bare", &remote));
  td_disconnect(remote);
}

Suite *td_test_suite(void) {
  skip_without_namespaces();
  Suite *suite = suite_create("network");
  TCase *tests = add_case(suite, "network");
  tcase_add_test(tests, a_client_whose_link_is_cut_is_dropped);
  tcase_add_test(tests, another_host_needs_tls_and_a_verified_certificate);
  return suite;
}
