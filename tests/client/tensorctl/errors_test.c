// What a new user gets wrong, and whether the message says what to do next.
#include <stdlib.h>

#include "tests/client/tensorctl/harness.h"

START_TEST(wrong_usage_exits_2) {
  TENSORCTL_GIVES(2, "a command is missing", "--json");
  TENSORCTL_GIVES(2, "unknown command 'walk'", "walk");
  TENSORCTL_GIVES(2, "unknown option '--fast'", "run", "negate.hlo", "--fast");
  TENSORCTL_GIVES(2, "run needs PROGRAM", "run");
  TENSORCTL_GIVES(2, "--out needs a value", "run", "negate.hlo", "--out");
  TENSORCTL_GIVES(2, "run takes no --runs", "run", "negate.hlo", "--runs", "2");
  TENSORCTL_GIVES(2, "'0' is not", "bench", "negate.hlo", "--runs", "0");
  TENSORCTL_GIVES(2, "'-3' is not", "bench", "negate.hlo", "--runs=-3");
  TENSORCTL_GIVES(2, "status takes no 'more'", "status", "more");
  TENSORCTL_GIVES(2, "--json takes no value", "status", "--json=1");
  TENSORCTL_GIVES(2, "--queue and --infeed conflict", "run", "echo.hlo", "--queue", "q", "--infeed", "one.npy");
  TENSORCTL_GIVES(2, "did you mean 'status'?\nTry 'tensorctl --help'.", "stauts");
  TENSORCTL_GIVES(2, "did you mean 'explain'?", "help", "explian");
  TENSORCTL_GIVES(2, "the commands are: status run", "negate.hlo");
  TENSORCTL_GIVES(2, "did you mean '--device'?\nTry 'tensorctl run --help'.", "run", "negate.hlo", "--devcie=cpu");
  TENSORCTL_GIVES(2, "write unix:/run/a.sock", "status", "--server", "/run/a.sock");
  TENSORCTL_GIVES(2, "write localhost:7000", "status", "--server", "7000");
  TENSORCTL_GIVES(2, "add the port", "status", "--server", "box");
  TENSORCTL_GIVES(2, "leave out the scheme", "status", "--server", "unix//://a");
  SHELL_GIVES(2, "one of: add list revoke", "tensord token");
  SHELL_GIVES(2, "token add needs USER\nTry 'tensord token add --help'.", "tensord token add");
  SHELL_GIVES(2, "takes no --operator", "tensord token list --operator");
}
END_TEST

START_TEST(failed_requests_exit_1) {
  TENSORCTL_GIVES(1, "UNAVAILABLE: cannot connect to unix:absent", "--server", "unix:absent", "status");
  TENSORCTL_GIVES(1, "NOT_FOUND: cannot open a\\x1b[2J.hlo", "run", "a\x1b[2J.hlo");
  TENSORCTL_GIVES(1, "takes 1 array, (f32[2]), but 0 files were given", "run", "negate.hlo");
  TENSORCTL_GIVES(1, "INVALID_ARGUMENT: one.npy, for parameter 0: the file holds f32[1], but f32[2] is expected", "run",
                  "negate.hlo", "one.npy");
  TENSORCTL_GIVES(1, "not a .npy file", "run", "negate.hlo", "negate.hlo");
  TENSORCTL_GIVES(1, "abacus", "run", "negate.hlo", "pair.npy", "--device", "abacus");
  TENSORCTL_GIVES(1, "cannot use one.npy", "run", "negate.hlo", "pair.npy", "--out", "one.npy");
  write_text("typo.hlo", "HloModule m\nENTRY e {\n  ROOT x = f32[2] negate(y)\n}\n");
  TENSORCTL_GIVES(1, "INVALID_ARGUMENT: typo.hlo: line 3", "run", "typo.hlo");
  write_text("huge.hlo", "HloModule m\nENTRY e {\n  ROOT x = u8[10000000000000] parameter(0)\n}\n");
  TENSORCTL_GIVES(1, "but the device allows", "bench", "huge.hlo", "--device", "interpreter");
}
END_TEST

START_TEST(a_missing_server_is_explained) {
  TENSORCTL_GIVES(1, "an address that it has in --listen", "--server", "unix:absent", "status");
  SHELL_GIVES(1, "That address is from TENSORD_SERVER", "TENSORD_SERVER=unix:absent tensorctl ls");
  SHELL_GIVES(1, "unix:a/b\nThat address is from TENSORD_SERVER", "TENSORD_SERVER=a/b tensorctl ls");
  SHELL_GIVES(1, "needs a running server, but TENSORD_SERVER asks", "TENSORD_SERVER=private tensorctl status");
  SHELL_GIVES(1, "Install tensord",
              "cp \"$(command -v tensorctl)\" . && TENSORD_SERVER=private PATH=. tensorctl run echo.hlo");
  SHELL_GIVES(1, "use it, stop it, or choose another address", "tensord --listen \"$TENSORD_SERVER\"");
  SHELL_GIVES(1, "No token has been made there", "tensord token list --state-dir absent");
}
END_TEST

START_TEST(a_missing_token_is_explained) {
  write_text("token", "open-sesame\n");
  write_text("wrong", "open-barley\n");
  terminal server;
  start_on_terminal(&server, "exec tensord --listen 127.0.0.1:0 --token-file token");
  const char *start = await_on(&server, "127.0.0.1:");
  await_on(&server, "\n");
  char address[32];
  snprintf(address, sizeof address, "%.*s", (int)strspn(start, "0123456789.:"), start);
  setenv("TENSORD_SERVER", address, 1);
  TENSORCTL_GIVES(1, "Give --token-file FILE", "status");
  TENSORCTL_GIVES(1, "makes a new one with `tensord token add USER`", "status", "--token-file", "wrong");
  SHELL_GIVES(1, "stop what has the port", "tensord --listen \"$TENSORD_SERVER\" --token-file token");
  type_on(&server, "\x03");
  ck_assert_int_eq(finish_on(&server), 0);
}
END_TEST

START_TEST(a_wrong_file_is_explained) {
  write_text("model.py", "import jax\n");
  TENSORCTL_GIVES(1, "model.py is Python source, not a program\nTo run the script itself", "run", "model.py");
  TENSORCTL_GIVES(1, "The program comes first", "run", "pair.npy", "negate.hlo");
  write_text("model.mlir", "module @jit_f {\n}\n");
  TENSORCTL_GIVES(1, "From JAX, save jax.export", "run", "model.mlir");
  write_text("notes", "Buy milk.\n");
  TENSORCTL_GIVES(1, "\nPROGRAM is HLO text", "run", "notes");
  TENSORCTL_GIVES(1, "Save the arrays with np.save", "put", "notes", "notes");
  SHELL_GIVES(0, "-2.5", "cp negate.hlo model.py && tensorctl run model.py pair.npy");
  TENSORCTL_GIVES(1, "in the order that `tensorctl explain PROGRAM` shows", "run", "negate.hlo");
  TENSORCTL_GIVES(1, "Nothing is converted", "run", "negate.hlo", "one.npy");
  TENSORCTL_GIVES(1, "even a scalar", "run", "negate.hlo", "3");
  TENSORCTL_GIVES(1, "Give an --infeed file", "run", "echo.hlo");
}
END_TEST

START_TEST(a_refusal_is_explained) {
  TENSORCTL_GIVES(1, "leave --device out", "run", "echo.hlo", "--device", "gpu");
  TENSORCTL_GIVES(1, "explain needs no GPU", "explain", "echo.hlo", "--device", "cuda");
  TENSORCTL_GIVES(1, "Give --device cpu", "profile", "echo.hlo", "--device", "interpreter");
  TENSORCTL_GIVES(1, "those are: ", "run", "echo.hlo", "--disable-pass", "fusoin");
  TENSORCTL_GIVES(1, "`tensorctl ls` lists", "get", "absent");
  TENSORCTL_GIVES(1, "`tensorctl ps` lists", "kill", "999999");
  TENSORCTL_GIVES(1, "Give a longer --timeout", "run", "echo.hlo", "--queue", "jobs", "--timeout", "0.01");
  TENSORCTL_GIVES(0, "", "rm", "jobs");
  write_text("huge.hlo", "HloModule m\nENTRY e {\n  ROOT x = u8[10000000000000] iota(), iota_dimension=0\n}\n");
  TENSORCTL_GIVES(1, "`tensorctl top` shows who holds memory", "run", "huge.hlo", "--device", "interpreter");
  TENSORCTL_GIVES(1, "shows what needs it", "bench", "huge.hlo", "--device", "interpreter");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tensorctl");
  TCase *tests = add_command_case(suite, "errors");
  tcase_add_test(tests, wrong_usage_exits_2);
  tcase_add_test(tests, failed_requests_exit_1);
  tcase_add_test(tests, a_missing_server_is_explained);
  tcase_add_test(tests, a_missing_token_is_explained);
  tcase_add_test(tests, a_wrong_file_is_explained);
  tcase_add_test(tests, a_refusal_is_explained);
  return suite;
}
