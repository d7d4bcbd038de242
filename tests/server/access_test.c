// Tokens, TLS, and who a client is taken for.
#include <openssl/pem.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/server/peer.h"

static td_status visit(const char *address, const char *token_file) {
  td_session *remote = NULL;
  TD_TRY(td_connect(&(td_connect_options){address, .token_file = token_file ? path_of(token_file) : NULL}, &remote));
  run_scale(remote, CPU, 300000, 3, "x");
  td_disconnect(remote);
  return NULL;
}

static const char *token_of(const char *user) {
  const char *text = read_file(path_of(user));
  return td_arena_printf(&arena, "%.*s", (int)strcspn(text, "\n"), text);
}

START_TEST(a_token_is_kept_only_as_its_hash) {
  start_team_server(NULL);
  ASSERT_OK(visit(tcp_address(), "alice"));
  setenv("TENSORD_TOKEN_FILE", path_of("bob"), 1);
  ASSERT_OK(visit(tcp_address(), NULL));
  ck_assert(strstr(server_log(), "user=alice peer=127.0.0.1:") && strstr(server_log(), "user=bob ") &&
            strstr(server_log(), "via=tls"));
  ck_assert_int_eq(run_token_command("list", FLAGS("list")), 0);
  ck_assert_ptr_nonnull(strstr(read_file(path_of("list")), "operator  olga\n"));
  static const char *const files[] = {"log", "list", "token log", "state/tokens.json"};
  for (size_t i = 0; i < TD_COUNT(files); i++) {
    ck_assert(!strstr(read_file(path_of(files[i])), token_of("alice") + 8) &&
              !strstr(read_file(path_of(files[i])), token_of("olga") + 8));
  }
  struct stat key, tokens;
  ck_assert(stat(path_of("state/key.pem"), &key) == 0 && stat(path_of("state/tokens.json"), &tokens) == 0);
  ck_assert_uint_eq((key.st_mode | tokens.st_mode) & 0777, 0600);
  ck_assert_int_eq(run_token_command("out", FLAGS("add", "a b")), 1);
  ck_assert_int_eq(run_token_command("out", FLAGS("add")), 2);
  ck_assert_int_eq(run_token_command("out", FLAGS("revoke", "nobody")), 1);
}

START_TEST(the_certificate_must_have_the_fingerprint) {
  start_team_server(NULL);
  char *text = (char *)read_file(path_of("alice")), *digits = strrchr(text, ' ') + 1;
  write_file(path_of("windows"),
             td_arena_printf(&arena, "\xef\xbb\xbf%s\r\nfingerprint %.95s\r\n", token_of("alice"), digits));
  ASSERT_OK(visit(tcp_address(), "windows"));
  for (const char *between = " \r"; *between; between++) {
    write_file(path_of("joined"), td_arena_printf(&arena, "%s%cfingerprint %s", token_of("alice"), *between, digits));
    ASSERT_OK(visit(tcp_address(), "joined"));
  }
  digits[0] = digits[0] == '0' ? '1' : '0';
  write_file(path_of("wrong"), text);
  ASSERT_FAILS(visit(tcp_address(), "wrong"), TD_UNAUTHENTICATED, "not that in the token file");
  digits[10] = '\0';
  write_file(path_of("wrong"), text);
  ASSERT_FAILS(visit(tcp_address(), "wrong"), TD_INVALID_ARGUMENT, "fingerprint");
}

START_TEST(a_personal_token_goes_only_to_a_verified_server) {
  start_team_server(NULL);
  write_file(path_of("bare"), token_of("alice"));
  ASSERT_FAILS(visit(tcp_address(), "bare"), TD_UNAUTHENTICATED, "not trusted");
  ck_assert_ptr_null(strstr(server_log(), "user=alice"));
}

static void write_certificate(const char *file, const char *subject, EVP_PKEY *key, EVP_PKEY *authority) {
  X509 *made = X509_new();
  FILE *output = fopen(path_of(file), "we");
  ck_assert(X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC, (const uint8_t *)subject, -1,
                                       -1, 0) &&
            X509_NAME_add_entry_by_txt(X509_get_issuer_name(made), "CN", MBSTRING_ASC, (const uint8_t *)"authority", -1,
                                       -1, 0) &&
            X509_gmtime_adj(X509_getm_notBefore(made), -3600) && X509_gmtime_adj(X509_getm_notAfter(made), 3600) &&
            X509_set_pubkey(made, key) && X509_sign(made, authority, EVP_sha256()) && PEM_write_X509(output, made));
  fclose(output);
  X509_free(made);
}

START_TEST(an_authority_takes_the_place_of_the_fingerprint) {
  ck_assert_int_eq(mkdir(path_of("state"), 0700), 0);
  EVP_PKEY *authority = EVP_EC_gen("P-256"), *key = EVP_EC_gen("P-256");
  write_certificate("authority.pem", "authority", authority, authority);
  write_certificate("state/certificate.pem", "localhost", key, authority);
  FILE *file = fopen(path_of("state/key.pem"), "we");
  ck_assert(PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL) && fclose(file) == 0);
  EVP_PKEY_free(key);
  EVP_PKEY_free(authority);
  start_team_server(NULL);
  ck_assert_ptr_null(strstr(read_file(path_of("alice")), "fingerprint"));
  const char *named = td_arena_printf(&arena, "localhost%s", strchr(tcp_address(), ':'));
  ASSERT_FAILS(visit(named, "alice"), TD_UNAUTHENTICATED, "not trusted");
  setenv("SSL_CERT_FILE", path_of("authority.pem"), 1);
  ASSERT_FAILS(visit(tcp_address(), "alice"), TD_UNAUTHENTICATED, "mismatch");
  ASSERT_OK(visit(named, "alice"));
}

START_TEST(tokens_are_read_again_after_a_passing_failure) {
  start_team_server(NULL);
  td_session *alice = open_as("alice");
  td_future *run = start_endless(alice, CPU, NULL);
  struct rlimit files;
  ck_assert_int_eq(prlimit(server_pid, RLIMIT_NOFILE, NULL, &files), 0);
  ck_assert_int_eq(prlimit(server_pid, RLIMIT_NOFILE, &(struct rlimit){3, files.rlim_max}, NULL), 0);
  ck_assert_int_eq(run_token_command("out", FLAGS("revoke", "alice")), 0);
  AWAIT(strstr(server_log(), "Too many open files"));
  ck_assert_int_eq(prlimit(server_pid, RLIMIT_NOFILE, &files, NULL), 0);
  ASSERT_FAILS(outcome_of(run), TD_UNAUTHENTICATED, "revoked");
  ASSERT_OK(visit(tcp_address(), "bob"));
  td_disconnect(alice);
}

START_TEST(a_key_that_awaits_its_certificate_is_kept) {
  ck_assert_int_eq(mkdir(path_of("state"), 0700), 0);
  write_file(path_of("state/key.pem"), "the operator's own");
  ck_assert_int_eq(run_token_command("alice", FLAGS("add", "alice")), 1);
  ck_assert_ptr_nonnull(strstr(read_file(path_of("token log")), "has no certificate.pem"));
  ck_assert_str_eq(read_file(path_of("state/key.pem")), "the operator's own");
}

START_TEST(tokens_change_while_the_server_runs) {
  start_team_server(NULL);
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  td_future *run = start_endless(alice, CPU, NULL);
  ck_assert_int_eq(run_token_command("out", FLAGS("revoke", "alice")), 0);
  ASSERT_FAILS(outcome_of(run), TD_UNAUTHENTICATED, "revoked");
  ASSERT_FAILS(visit(tcp_address(), "alice"), TD_UNAUTHENTICATED, "revoked");
  ck_assert_int_eq(run_token_command("carol", FLAGS("add", "carol")), 0);
  ASSERT_OK(visit(tcp_address(), "carol"));
  // A file that cannot be read lets nobody in, but throws nobody out.
  write_file(path_of("state/tokens.json"), "{\"version\": 2}");
  AWAIT(strstr(server_log(), "it has version 2"));
  ASSERT_FAILS(visit(tcp_address(), "carol"), TD_UNAVAILABLE, "cannot read its tokens");
  ck_assert_int_eq(run_token_command("out", FLAGS("add", "dave")), 1);
  run_scale(bob, CPU, 4, 2, "x");
  td_disconnect(alice);
  td_disconnect(bob);
}

START_TEST(a_folder_that_came_later_is_watched) {
  write_file(path_of("shared"), "a token for all\n");
  start_server(FLAGS("--listen", "127.0.0.1:0", "--state-dir", path_of("state"), "--token-file", path_of("shared")));
  ck_assert_int_eq(run_token_command("alice", FLAGS("add", "alice")), 0);
  AWAIT(strstr(server_log(), "tokens count=1"));
  ASSERT_OK(visit(tcp_address(), "alice"));
  ck_assert_int_eq(run_token_command("out", FLAGS("revoke", "alice")), 0);
  AWAIT(strstr(server_log(), "tokens count=0"));
  ASSERT_FAILS(visit(tcp_address(), "alice"), TD_UNAUTHENTICATED, "revoked");
}

START_TEST(a_strangers_handshake_is_bounded) {
  start_team_server(NULL);
  int peer = dial_to(tcp_address());
  // Records of one byte each, of a ClientHello that says it has 65,535.
  td_text bytes = {0};
  td_text_append(&arena, &bytes, "\x16\x03\x01\x00\x04\x01\x00\xff\xff", 9);
  while (bytes.count < 60000) td_text_append(&arena, &bytes, "\x16\x03\x01\x00\x01\x00", 6);
  send_bytes(peer, bytes.items, bytes.count);
  expect_end(peer);
  AWAIT(strstr(server_log(), "bytes came before Hello"));
  ASSERT_OK(visit(tcp_address(), "bob"));
}

START_TEST(a_socket_opens_to_a_group) {
  start_server(FLAGS("--socket-group", td_arena_printf(&arena, "%u", getegid())));
  struct stat about;
  ck_assert(stat(path_of("socket"), &about) == 0 && (about.st_mode & 0777) == 0660 && about.st_gid == getegid());
  ck_assert(report().is_operator);
  if (geteuid() != 0) return;
  // Only root can come as somebody else.
  ck_assert(chmod(path_of("."), 0710) == 0 && seteuid(54321) == 0);
  td_session *guest = open_session();
  ck_assert_int_eq(seteuid(0), 0);
  td_server_report *seen = NULL;
  ASSERT_OK(td_get_server_report(guest, &seen));
  ck_assert(strcmp(seen->user, "54321") == 0 && !seen->is_operator);
  td_free(seen);
  td_disconnect(guest);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("access");
  TCase *tests = add_case(suite, "access");
  tcase_add_test(tests, a_token_is_kept_only_as_its_hash);
  tcase_add_test(tests, the_certificate_must_have_the_fingerprint);
  tcase_add_test(tests, a_personal_token_goes_only_to_a_verified_server);
  tcase_add_test(tests, an_authority_takes_the_place_of_the_fingerprint);
  tcase_add_test(tests, tokens_are_read_again_after_a_passing_failure);
  tcase_add_test(tests, a_key_that_awaits_its_certificate_is_kept);
  tcase_add_test(tests, tokens_change_while_the_server_runs);
  tcase_add_test(tests, a_folder_that_came_later_is_watched);
  tcase_add_test(tests, a_strangers_handshake_is_bounded);
  tcase_add_test(tests, a_socket_opens_to_a_group);
  return suite;
}
