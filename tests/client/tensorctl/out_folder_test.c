// The folder of --out holds one result, and a write that fails loses nothing.
#include "tests/client/tensorctl/harness.h"

#define EXPECT_FILES(folder, names) SHELL_GIVES(0, "<" names ">", "echo \"<$(LC_ALL=C ls -A " folder " | xargs)>\"")

// It puts its two infeeds on outfeed, and returns them.
static void write_double_echo(void) {
  td_program_builder *b = td_builder_new("double");
  td_op *fed[2];
  for (size_t i = 0; i < LENGTH(fed); i++) td_op_outfeed(fed[i] = td_op_infeed(b, F32(2)));
  write_program("double.hlo", b, td_op_tuple(b, TD_OPS(fed[0], fed[1])));
}
#define RUN_DOUBLE "tensorctl run double.hlo --infeed pair.npy --infeed pair.npy --out d"

static const char *const shorter_results[] = {
    "tensorctl run negate.hlo d/out1.npy --out d",
    "tensorctl bench negate.hlo pair.npy --out d",
    "tensorctl run negate.hlo pair.npy --out e && tensorctl put x e --replace && tensorctl get x --out d",
};

START_TEST(a_result_replaces_all_of_the_earlier_one) {
  write_double_echo();
  SHELL_GIVES(0, "", RUN_DOUBLE " && cd d && touch .tensord.json out.npy out01.npy out2.npy.bak outfeed.npy");
  SHELL_GIVES(0, "", shorter_results[_i]);
  EXPECT_FILES("d", "out.npy out0.npy out01.npy out2.npy.bak outfeed.npy");
  expect_array("d/out0.npy", TD_LITERAL(F32(2), F32S(-1, -2.5F)));
}
END_TEST

START_TEST(new_outfeed_replaces_all_of_the_earlier) {
  write_double_echo();
  SHELL_GIVES(0, "", RUN_DOUBLE " && tensorctl run echo.hlo --infeed d/outfeed1.npy --out d");
  EXPECT_FILES("d", "out0.npy outfeed0.npy");
  expect_array("d/outfeed0.npy", TD_LITERAL(F32(2), F32S(-1, -2.5F)));
}
END_TEST

START_TEST(a_failed_run_keeps_its_outfeed_and_the_earlier_result) {
  write_double_echo();
  TENSORCTL_GIVES(1, "OUT_OF_RANGE", "run", "double.hlo", "--infeed", "pair.npy", "--out", "fresh");
  EXPECT_FILES("fresh", "outfeed0.npy");
  write_array("other.npy", TD_LITERAL(F32(2), F32S(3, 4)));
  SHELL_GIVES(1, "this run is in d/unfinished.", RUN_DOUBLE " && tensorctl run double.hlo --infeed other.npy --out d");
  SHELL_GIVES(0, "", "cmp d/unfinished.*/outfeed0.npy other.npy && for f in d/*.npy; do cmp $f pair.npy || exit; done");
  SHELL_GIVES(0, "", "rm -r d/unfinished.*");
  EXPECT_FILES("d", "out0.npy out1.npy outfeed0.npy outfeed1.npy");
}
END_TEST

START_TEST(a_result_that_cannot_be_written_changes_nothing) {
  static const float large[1 << 12];
  write_array("large.npy", TD_LITERAL(F32(LENGTH(large)), large));
  SHELL_GIVES(0, "", "tensorctl put x one.npy large.npy --replace && tensorctl run negate.hlo pair.npy --out d");
  SHELL_GIVES(1, "File too large", "trap '' XFSZ; ulimit -f 4; tensorctl get x --out d");
  SHELL_GIVES(0, "XFSZ", "ulimit -c 0; ulimit -f 4; tensorctl get x --out d; kill -l $?");
  EXPECT_FILES("d", "out0.npy");
  expect_array("d/out0.npy", TD_LITERAL(F32(2), F32S(-1, -2.5F)));
}
END_TEST

START_TEST(files_that_are_no_result_are_not_removed) {
  SHELL_GIVES(1, "out2027.npy, which is named like", "touch out2027.npy && tensorctl run negate.hlo pair.npy --out .");
  SHELL_GIVES(1, "is a folder", "rm out2027.npy && mkdir out0.npy && tensorctl run negate.hlo pair.npy --out .");
  SHELL_GIVES(
      0, "",
      "tensorctl feed q pair.npy pair.npy --replace && tensorctl run echo.hlo --queue q && tensorctl get q --out d");
  TENSORCTL_GIVES(1, "entries taken from a queue", "run", "echo.hlo", "--infeed", "pair.npy", "--out", "d");
  TENSORCTL_GIVES(0, "", "run", "echo.hlo", "--queue", "q", "--out", "d");
  EXPECT_FILES("d", "out0.npy outfeed0.npy");
}
END_TEST

START_TEST(an_entry_that_cannot_be_written_stays_in_the_queue) {
  write_text("pair.hlo",
             "ENTRY e { t = token[] after-all() a = f32[1] constant({7}) b = f32[4096] iota(), iota_dimension=0 "
             "p = (f32[1], f32[4096]) tuple(a, b) ROOT o = token[] outfeed(p, t) }");
  TENSORCTL_GIVES(0, "", "run", "pair.hlo", "--queue", "entries");
  SHELL_GIVES(1, "still in the queue", "tensorctl get entries >/dev/full");
  SHELL_GIVES(1, "still in the queue", "tensorctl get entries >&-");
  SHELL_GIVES(1, "still in the queue", "trap '' XFSZ; ulimit -f 4; tensorctl get entries --out d");
  SHELL_GIVES(0, "XFSZ", "ulimit -c 0; ulimit -f 4; tensorctl get entries --out d; kill -l $?");
  EXPECT_FILES("d", "");
  TENSORCTL_GIVES(0, "", "get", "entries", "--out", "d");
  EXPECT_FILES("d", "outfeed0.npy outfeed1.npy");
  expect_array("d/outfeed0.npy", TD_LITERAL(F32(1), F32S(7)));
  TENSORCTL_GIVES(1, "DEADLINE_EXCEEDED", "get", "entries", "--timeout", "0.01");
}
END_TEST

START_TEST(several_takers_share_a_folder) {
  SHELL_GIVES(0, "",
              "tensorctl feed many pair.npy pair.npy pair.npy pair.npy; "
              "for i in 1 2; do tensorctl get many --count 2 --out d & done; "
              "for i in 1 2 3 4; do tensorctl run echo.hlo --queue many; done; wait");
  EXPECT_FILES("d", "outfeed0.npy outfeed1.npy outfeed2.npy outfeed3.npy");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tensorctl");
  TCase *tests = add_command_case(suite, "out_folder");
  tcase_add_loop_test(tests, a_result_replaces_all_of_the_earlier_one, 0, LENGTH(shorter_results));
  tcase_add_test(tests, new_outfeed_replaces_all_of_the_earlier);
  tcase_add_test(tests, a_failed_run_keeps_its_outfeed_and_the_earlier_result);
  tcase_add_test(tests, a_result_that_cannot_be_written_changes_nothing);
  tcase_add_test(tests, files_that_are_no_result_are_not_removed);
  tcase_add_test(tests, an_entry_that_cannot_be_written_stays_in_the_queue);
  tcase_add_test(tests, several_takers_share_a_folder);
  return suite;
}
