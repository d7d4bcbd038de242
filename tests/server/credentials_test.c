// The files that hold tokens and the certificate: who may have written them, and how they are replaced.
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/server/harness.h"

static td_status visit(const char *token_file) {
  td_session *remote = NULL;
  TD_TRY(td_connect(&(td_connect_options){tcp_address(), .token_file = path_of(token_file)}, &remote));
  td_disconnect(remote);
  return NULL;
}

static void move(const char *from, const char *to) {
  ck_assert_int_eq(rename(path_of(from), path_of(to)), 0);
}

static void make_link(const char *name, const char *target) {
  ck_assert_int_eq(symlink(target, path_of("new link")), 0);
  move("new link", name);
}

// The folder v1 lets in alice and bob, and v2 only bob.
static const char *const state_files[] = {"tokens.json", "certificate.pem", "key.pem"};
static void make_versions(void) {
  ck_assert_int_eq(run_token_command("bob", FLAGS("add", "bob")), 0);
  ck_assert_int_eq(mkdir(path_of("v2"), 0755), 0);
  for (size_t i = 0; i < TD_COUNT(state_files); i++) {
    write_file(path_of(td_arena_printf(&arena, "v2/%s", state_files[i])),
               read_file(path_of(td_arena_printf(&arena, "state/%s", state_files[i]))));
  }
  ck_assert_int_eq(run_token_command("alice", FLAGS("add", "alice")), 0);
  move("state", "v1");
}

// As in a volume of Kubernetes, but the link that is swapped lies where no watch on the folder sees it.
static void link_each_file(void) {
  ck_assert(mkdir(path_of("state"), 0) == 0 && chmod(path_of("state"), 01777) == 0);
  make_link("data", "v1");
  for (size_t i = 0; i < TD_COUNT(state_files); i++) {
    make_link(td_arena_printf(&arena, "state/%s", state_files[i]),
              td_arena_printf(&arena, "../data/%s", state_files[i]));
  }
}

static void start_on_tcp(void) {
  start_server(FLAGS("--listen", "127.0.0.1:0", "--state-dir", path_of("state")));
}

static td_future *wait_in(td_session *remote) {
  static td_literal *entry;
  td_future *take = NULL;
  ASSERT_OK(td_outfeed_take(remote, (td_feed_queue){CPU, .timeout_seconds = 30}, &entry, &take));
  return take;
}

enum { LINKED_FILES, LINKED_FOLDER, MOVED_FOLDER, LAYOUTS };

START_TEST(a_revocation_is_seen_however_the_files_are_replaced) {
  make_versions();
  if (_i == LINKED_FILES) link_each_file();
  if (_i == LINKED_FOLDER) make_link("state", "v1");
  if (_i == MOVED_FOLDER) move("v1", "state");
  start_on_tcp();
  td_session *alice = open_as("alice"), *bob = open_as("bob");
  td_future *waiting = wait_in(alice);
  if (_i == LINKED_FILES) make_link("data", "v2");
  if (_i == LINKED_FOLDER) make_link("state", "v2");
  if (_i == MOVED_FOLDER) move("state", "v1");
  if (_i == MOVED_FOLDER) move("v2", "state");
  ASSERT_FAILS(outcome_of(waiting), TD_UNAUTHENTICATED, "revoked");
  ASSERT_FAILS(visit("alice"), TD_UNAUTHENTICATED, "revoked");

  td_server_report *seen = NULL;
  ASSERT_OK(td_get_server_report(bob, &seen));
  td_free(seen);
  waiting = wait_in(bob);
  ck_assert_int_eq(unlink(path_of("state/tokens.json")), 0);
  ASSERT_FAILS(visit("bob"), TD_UNAUTHENTICATED, "revoked");
  ASSERT_FAILS(outcome_of(waiting), TD_UNAUTHENTICATED, "revoked");
  td_disconnect(alice);
  td_disconnect(bob);
}

START_TEST(a_renewed_certificate_is_used_at_once) {
  make_versions();
  ck_assert_int_eq(run_token_command("carol", FLAGS("add", "carol")), 0);
  move("state", "v3");
  link_each_file();
  start_on_tcp();
  ASSERT_FAILS(visit("carol"), TD_UNAUTHENTICATED, "fingerprint");
  make_link("data", "v3");
  ASSERT_OK(visit("carol"));
}

enum { REWRITTEN, EMPTIED, REMOVED, OPENED_TO_ALL, ENDINGS };

START_TEST(the_shared_token_follows_its_file) {
  write_file(path_of("shared"), "old\n");
  write_file(path_of("old"), "old\n");
  write_file(path_of("new"), "new\n");
  start_server(FLAGS("--listen", "127.0.0.1:0", "--token-file", path_of("shared"), "--state-dir", path_of("state")));
  td_session *remote = open_as("old");
  td_future *waiting = wait_in(remote);
  if (_i == REWRITTEN || _i == EMPTIED) write_file(path_of("shared"), _i == EMPTIED ? "" : "new\n");
  if (_i == REMOVED) move("shared", "away");
  if (_i == OPENED_TO_ALL) ck_assert_int_eq(chmod(path_of("shared"), 0666), 0);
  ASSERT_FAILS(visit("old"), _i == REWRITTEN ? TD_UNAUTHENTICATED : TD_UNAVAILABLE, "token");
  ASSERT_FAILS(outcome_of(waiting), TD_UNAUTHENTICATED, "revoked");
  td_disconnect(remote);
  write_file(path_of("shared"), "new\n");
  ck_assert_int_eq(chmod(path_of("shared"), 0644), 0);
  ASSERT_OK(visit("new"));
}

START_TEST(a_shared_token_from_a_pipe_is_read_once) {
  int ends[2];
  ck_assert(pipe(ends) == 0 && write(ends[1], "piped\n", 6) == 6 && close(ends[1]) == 0);
  write_file(path_of("token"), "piped\n");
  start_server(FLAGS("--listen", "127.0.0.1:0", "--token-file", td_arena_printf(&arena, "/dev/fd/%d", ends[0]),
                     "--state-dir", path_of("state")));
  ck_assert_int_eq(kill(server_pid, SIGHUP), 0);
  AWAIT(strstr(server_log(), "tokens count=0"));
  ASSERT_OK(visit("token"));
}

static const char *const guarded[] = {
    "state", "v1", "v1/tokens.json", "v1/key.pem", "v1/certificate.pem", "shared", "state/tokens.json"};

static void expect_refusal(const char *words) {
  pid_t pid = spawn_server("log", FLAGS("--listen", "127.0.0.1:0", "--state-dir", path_of("state"), "--token-file",
                                        path_of("shared"), "--no-cache-dir"));
  ck_assert_int_eq(wait_for_exit(pid), 1);
  ck_assert_msg(strstr(server_log(), words), "%s", server_log());
}

START_TEST(what_others_can_change_is_refused) {
  make_versions();
  link_each_file();
  write_file(path_of("shared"), "a token\n");
  const char *path = path_of(guarded[_i]);
  ck_assert_int_eq(chmod(path, 0757), 0);
  expect_refusal("others can write to");
  // Only root can give a file away.
  if (geteuid() != 0) return;
  ck_assert(chmod(path, 0755) == 0 && lchown(path, 54321, 54321) == 0);
  expect_refusal("belongs to the uid 54321");
}

START_TEST(root_keeps_the_tokens_of_the_servers_user) {
  ck_assert(mkdir(path_of("state"), 0700) == 0 && chown(path_of("state"), 54321, 54321) == 0);
  ck_assert_int_eq(run_token_command("alice", FLAGS("add", "alice")), 0);
  ck_assert_int_eq(run_token_command("bob", FLAGS("add", "bob")), 0);
  ck_assert_int_eq(chown(path_of("state/tokens.json"), 54322, 54322), 0);
  ck_assert_int_eq(run_token_command("out", FLAGS("list")), 1);
}

// What `tensord token add ann --operator` of release 0.1.0 wrote. The key guards nothing else.
static const char *const released[][2] = {
    {"ann",
     "tensord-cdee54ff398e7a912d767e6d54621882ad3fcbf4129cc2a66545ae4f82db86c6\n"
     "fingerprint C7:46:4A:AE:54:41:E8:93:46:25:09:F2:F4:0E:88:AF:38:AB:1C:CC:CF:E3:0B:DC:E0:09:DB:CC:04:6B:D7:88\n"},
    {"state/tokens.json",
     "{\n"
     "  \"version\": 1,\n"
     "  \"tokens\": [\n"
     "    {\n"
     "      \"user\": \"ann\",\n"
     "      \"sha256\": \"cba81e825a6c829e17e836da23a8df716419bfb152894baba4deba7ebfa4e9a1\",\n"
     "      \"operator\": true,\n"
     "      \"created\": \"2027-01-02T08:53:28Z\"\n"
     "    }\n"
     "  ]\n"
     "}"},
    {"state/certificate.pem",
     "-----BEGIN CERTIFICATE-----\n"
     "MIIBHzCBxqADAgECAhBQQ3cpRmT2M2bEBMFHsyvyMAoGCCqGSM49BAMCMBIxEDAO\n"
     "BgNVBAMMB3RlbnNvcmQwHhcNMjcwMTAxMDg1MzI4WhcNMzYxMjMwMDg1MzI4WjAS\n"
     "MRAwDgYDVQQDDAd0ZW5zb3JkMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEmlt4\n"
     "0+W5ioKyji4fwvKVmfZsQvohhqiYzN5e4sNkpeOgCWWOm1CIjdAP7cz5bIlgucHr\n"
     "uyaz3yQCqg8MzwcnYDAKBggqhkjOPQQDAgNIADBFAiEAgx8MWfUzLMK4AO1N0HB+\n"
     "WMItZTUTd3ZnqKPYsHmjiy4CIF5/S/emhDQIa9Q+KSUzbDf+vd3jN346KXJXxVI5\n"
     "3grq\n"
     "-----END CERTIFICATE-----\n"},
    {"state/key.pem",
     "-----BEGIN PRIVATE KEY-----\n"
     "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgzyRG6gBrmR3zCimv\n"
     "3YZbQoMgEFMbA93E7t5AckP736KhRANCAASaW3jT5bmKgrKOLh/C8pWZ9mxC+iGG\n"
     "qJjM3l7iw2Sl46AJZY6bUIiN0A/tzPlsiWC5weu7JrPfJAKqDwzPBydg\n"
     "-----END PRIVATE KEY-----\n"},
};

START_TEST(the_files_of_the_first_release_open) {
  ck_assert_int_eq(mkdir(path_of("state"), 0700), 0);
  for (size_t i = 0; i < TD_COUNT(released); i++) write_file(path_of(released[i][0]), released[i][1]);
  start_on_tcp();
  ck_assert_int_eq(run_token_command("bob", FLAGS("add", "bob")), 0);
  ASSERT_OK(visit("bob"));
  td_session *ann = open_as("ann");
  td_server_report *seen = NULL;
  ASSERT_OK(td_get_server_report(ann, &seen));
  ck_assert(strcmp(seen->user, "ann") == 0 && seen->is_operator);
  td_free(seen);
  td_disconnect(ann);
}

Suite *td_test_suite(void) {
  umask(022);
  Suite *suite = suite_create("credentials");
  TCase *tests = add_case(suite, "credentials");
  tcase_add_loop_test(tests, a_revocation_is_seen_however_the_files_are_replaced, 0, LAYOUTS);
  tcase_add_test(tests, a_renewed_certificate_is_used_at_once);
  tcase_add_loop_test(tests, the_shared_token_follows_its_file, 0, ENDINGS);
  tcase_add_test(tests, a_shared_token_from_a_pipe_is_read_once);
  tcase_add_loop_test(tests, what_others_can_change_is_refused, 0, TD_COUNT(guarded));
  if (geteuid() == 0) tcase_add_test(tests, root_keeps_the_tokens_of_the_servers_user);
  tcase_add_test(tests, the_files_of_the_first_release_open);
  return suite;
}
