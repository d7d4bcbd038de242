// Published values and queues, and seeing and ending clients.
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/tensorctl/harness.h"

START_TEST(get_replaces_a_linked_file_whole_and_keeps_its_mode) {
  ck_assert(symlink("one.npy", "link.npy") == 0 && chmod("one.npy", 0600) == 0);
  TENSORCTL_GIVES(0, "", "put", "pair", "pair.npy");
  TENSORCTL_GIVES(0, "", "put", "both", "pair.npy", "one.npy");
  TENSORCTL_GIVES(1, "has 2 arrays", "get", "both", "link.npy");
  expect_array("one.npy", TD_LITERAL(F32(1), F32S(7)));
  TENSORCTL_GIVES(0, "", "get", "pair", "link.npy");
  expect_array("one.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  struct stat about;
  ck_assert(lstat("link.npy", &about) == 0 && S_ISLNK(about.st_mode));
  ck_assert(stat("one.npy", &about) == 0 && (about.st_mode & 0777) == 0600);
  TENSORCTL_GIVES(0, "", "rm", "pair", "both");
}
END_TEST

START_TEST(put_stores_unless_it_is_told_not_to) {
  terminal first, second;
  start_on_terminal(&first, "exec tensord --listen unix:first");
  await_on(&first, "listen address");
  TENSORCTL_GIVES(0, "", "--server", "unix:first", "put", "kept", "pair.npy");
  TENSORCTL_GIVES(0, "", "--server", "unix:first", "put", "passing", "pair.npy", "--memory-only");
  TENSORCTL_GIVES(0, "kept     private  disk", "--server", "unix:first", "ls");
  TENSORCTL_GIVES(0, "passing  private  memory", "--server", "unix:first", "ls");
  TENSORCTL_GIVES(0, "B in your names", "--server", "unix:first", "status");
  start_on_terminal(&second, "exec tensord --listen unix:second");
  await_on(&second, "listen address");
  TENSORCTL_GIVES(0, "", "--server", "unix:second", "put", "kept", "pair.npy");
  TENSORCTL_GIVES(0, "kept  private  disk", "--server", "unix:second", "ls");
  type_on(&first, "\x03");
  type_on(&second, "\x03");
  ck_assert(finish_on(&first) == 0 && finish_on(&second) == 0);
}
END_TEST

START_TEST(published_arrays_are_arguments) {
  TENSORCTL_GIVES(0, "", "put", "pair", "pair.npy");
  TENSORCTL_GIVES(1, "--replace", "put", "pair", "one.npy");
  TENSORCTL_GIVES(0, "", "put", "both", "pair.npy", "one.npy", "--shared", "--device", "interpreter");
  TENSORCTL_GIVES(0, "shared   memory  interpreter:0  12 B", "ls");
  TENSORCTL_GIVES(0, "\"name\": \"one\", \"shape\": \"f32[1]\"", "ls", "both", "--json");
  TENSORCTL_GIVES(0, "-2.5", "run", "negate.hlo", "@pair", "--device", "interpreter");
  TENSORCTL_GIVES(1, "but 2 arrays were given", "run", "negate.hlo", "@both");
  TENSORCTL_GIVES(0, "", "get", "pair", "one.npy");
  TENSORCTL_GIVES(1, "has 2 arrays", "get", "both", "one.npy");
  expect_array("one.npy", TD_LITERAL(F32(2), F32S(1, 2.5F)));
  TENSORCTL_GIVES(0, "", "get", "both", "--out", "parts");
  expect_array("parts/out1.npy", TD_LITERAL(F32(1), F32S(7)));
  write_array("half.npy", TD_LITERAL(TD_SHAPE(TD_BF16, 1), &(uint16_t){0x3fc0}));
  TENSORCTL_GIVES(1, "needs --type", "put", "pair", "half.npy", "--replace");
  TENSORCTL_GIVES(0, "", "put", "pair", "half.npy", "--replace", "--type", "bf16");
  TENSORCTL_GIVES(0, "1.5", "get", "pair");
  TENSORCTL_GIVES(0, "", "rm", "pair", "both");
  TENSORCTL_GIVES(1, "NOT_FOUND", "rm", "pair");
}
END_TEST

static void write_safetensors(const char *header, size_t data_bytes) {
  FILE *file = fopen("in.safetensors", "w");
  fwrite(&(uint64_t){strlen(header)}, sizeof(uint64_t), 1, file);
  fputs(header, file);
  fwrite("\x07\x00\x00\xc0\x3f\x00\x00\x20\x40", 1, data_bytes, file);
  ck_assert_int_eq(fclose(file), 0);
}
#define TENSOR(name, type, shape, offsets) \
  "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

START_TEST(safetensors_go_there_and_back) {
  const char *header = "{" TENSOR("w", "F32", "2", "1,9") "," TENSOR("none", "BF16", "0,3", "1,1") "," TENSOR(
      "b", "U8", "", "0,1") ",\"__metadata__\":{\"format\":\"np\"}}  ";
  write_safetensors(header, 9);
  TENSORCTL_GIVES(0, "", "put", "model", "in.safetensors");
  TENSORCTL_GIVES(0, "", "get", "model", "out.safetensors");
  TENSORCTL_GIVES(0, "", "put", "model", "out.safetensors", "--replace");
  TENSORCTL_GIVES(0, "b      1 B  u8[]\nnone   0 B  bf16[0,3]\nw      8 B  f32[2]\n", "ls", "model");
  TENSORCTL_GIVES(0, "", "get", "model", "--out", ".");
  expect_array("out0.npy", TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){7}));
  expect_array("out2.npy", TD_LITERAL(F32(2), F32S(1.5F, 2.5F)));
  td_published *about = NULL;
  ASSERT_OK(td_lookup(session, "model", NULL, &about));
  ck_assert_str_eq(about->metadata, "{\"format\":\"np\"}");
  td_free(about);
  TENSORCTL_GIVES(0, "", "rm", "model");

  ck_assert_int_eq(rename("out.safetensors", "shard.safetensors"), 0);
  write_safetensors("{" TENSOR("c", "U8", "", "0,1") "}", 1);
  TENSORCTL_GIVES(0, "", "put", "model", "shard.safetensors", "in.safetensors");
  TENSORCTL_GIVES(0, "b      1 B  u8[]\nc      1 B  u8[]\nnone   0 B  bf16[0,3]\nw      8 B  f32[2]\n", "ls", "model");
  TENSORCTL_GIVES(0, "", "get", "model", "--out", ".");
  expect_array("out3.npy", TD_LITERAL(F32(2), F32S(1.5F, 2.5F)));
  TENSORCTL_GIVES(0, "", "rm", "model");
  SHELL_GIVES(0, "", "ln shard.safetensors m-00001-of-00002.safetensors");
  SHELL_GIVES(1, "shard 2 of 2 is missing", "tensorctl put model m-*.safetensors");
  SHELL_GIVES(0, "", "ln in.safetensors m-00002-of-00002.safetensors && tensorctl put whole m-*.safetensors");
  TENSORCTL_GIVES(0, "", "rm", "whole");
  TENSORCTL_GIVES(1, "c is in two", "put", "model", "in.safetensors", "in.safetensors");
  TENSORCTL_GIVES(1, "all .npy, or all", "put", "model", "in.safetensors", "out3.npy");

  static const char *const damaged[][2] = {
      {"{" TENSOR("w", "F32", "3", "0,12") "}", "truncated"},
      {"{" TENSOR("w", "F32", "1", "0,4") "}", "goes on for 4 bytes"},
      {"{" TENSOR("w", "F32", "3", "0,8") "}", "f32[3] has 12 bytes"},
      {"{" TENSOR("w", "F32", "-2", "0,8") "}", "the tensor w"},
      {"{" TENSOR("w", "F4", "16", "0,8") "}", "F4 is not supported"},
      {"{" TENSOR("w", "F32", "2", "0,8") "," TENSOR("x", "F32", "1", "4,8") "}", "does not follow"},
      {"{\"w\":", "malformed"},
      {"[]", "no .npy, .npz or"},
  };
  for (size_t i = 0; i < LENGTH(damaged); i++) {
    write_safetensors(damaged[i][0], 8);
    TENSORCTL_GIVES(1, damaged[i][1], "put", "model", "in.safetensors");
  }
}
END_TEST

START_TEST(entries_taken_earlier_are_kept) {
  write_array("other.npy", TD_LITERAL(F32(2), F32S(3, 4)));
  TENSORCTL_GIVES(0, "", "feed", "jobs", "pair.npy", "other.npy");
  for (int i = 0; i < 2; i++) {
    TENSORCTL_GIVES(0, "", "run", "echo.hlo", "--queue", "jobs");
    TENSORCTL_GIVES(0, "", "get", "jobs", "--out", "taken");
  }
  expect_array("taken/outfeed0.npy", TD_LITERAL(F32(2), F32S(-1, -2.5F)));
  expect_array("taken/outfeed1.npy", TD_LITERAL(F32(2), F32S(-3, -4)));
  TENSORCTL_GIVES(0, "", "rm", "jobs");
}
END_TEST

START_TEST(a_queue_joins_commands) {
  TENSORCTL_GIVES(1, "DEADLINE_EXCEEDED", "run", "echo.hlo", "--queue", "jobs", "--timeout", "0.3");
  TENSORCTL_GIVES(0, "", "feed", "jobs", "pair.npy", "--close");
  TENSORCTL_GIVES(0, "queue: 1 in (closed), 0 out", "ls");
  TENSORCTL_GIVES(0, "2.5", "run", "echo.hlo", "--queue", "jobs");
  TENSORCTL_GIVES(1, "OUT_OF_RANGE", "run", "echo.hlo", "--queue", "jobs");
  TENSORCTL_GIVES(0, "-2.5", "get", "jobs");
  TENSORCTL_GIVES(1, "DEADLINE_EXCEEDED", "get", "jobs", "--timeout", "0.01");
  TENSORCTL_GIVES(0, "", "rm", "jobs");
}
END_TEST

// The number of the client whose run waits for infeed, or 0.
static uint64_t find_waiting_client(void) {
  td_client_list *list = NULL;
  ASSERT_OK(td_list_clients(session, &list));
  uint64_t number = 0;
  for (size_t i = 0; i < list->client_count; i++) {
    const td_client_info *client = &list->clients[i];
    if (client->job_count && strcmp(client->jobs->state, "waits for infeed") == 0) number = client->number;
  }
  td_free(list);
  return number;
}

START_TEST(a_run_is_seen_and_ended_by_kill_or_ctrl_c) {
  pid_t pid = fork();
  if (pid == 0) {
    signal(SIGINT, SIG_DFL);
    execlp("tensorctl", "a\n\x1b[2J\xff", "run", "echo.hlo", "--queue", "jobs", NULL);
    _exit(127);
  }
  while (!find_waiting_client()) usleep(2000);
  char id[24];
  snprintf(id, sizeof id, "%" PRIu64, find_waiting_client());
  TENSORCTL_GIVES(0, " on cpu: waits for infeed", "ps");
  TENSORCTL_GIVES(0, "\"name\": \"a??[2J?\"", "ps", "--json");
  TENSORCTL_GIVES(0, " a??[2J? ", "top", "--count", "1");
  TENSORCTL_GIVES(1, "neither CLIENT nor", "kill", "1:");
  TENSORCTL_GIVES(0, "Execute echo.hlo ", "ps");
  TENSORCTL_GIVES(1, "no client of the user nobody-here", "kill", "nobody-here");
  TENSORCTL_GIVES(1, "no client of the user 7", "kill", "user:7");
  if (_i) kill(pid, SIGINT);
  if (!_i) TENSORCTL_GIVES(0, "", "kill", id);
  int status = 0;
  ck_assert(waitpid(pid, &status, 0) == pid && status == (_i ? SIGINT : W_EXITCODE(1, 0)));
  while (find_waiting_client()) usleep(2000);
  TENSORCTL_GIVES(0, "", "rm", "jobs");
}
END_TEST

START_TEST(usage_takes_a_period) {
  TENSORCTL_GIVES(0, "", "run", "negate.hlo", "pair.npy");
  TENSORCTL_GIVES(0, " GiB h ", "usage");
  TENSORCTL_GIVES(0, "\"cpu_seconds\": ", "usage", "--since", "2001-02-03", "--json");
  TENSORCTL_GIVES(0, "From 2004-02-28 to 2004-03-01", "usage", "--days", "3", "--until", "2004-03-01");
  ck_assert_ptr_null(strstr(output, " GiB h "));
  TENSORCTL_GIVES(2, "'2003-02-29' is not a date", "usage", "--since", "2003-02-29");
  TENSORCTL_GIVES(1, "ends before it begins", "usage", "--since", "2003-02-02", "--until", "2003-02-01");
}
END_TEST

Suite *td_test_suite(void) {
  Suite *suite = suite_create("tensorctl");
  TCase *tests = add_command_case(suite, "sharing");
  tcase_add_test(tests, get_replaces_a_linked_file_whole_and_keeps_its_mode);
  tcase_add_test(tests, put_stores_unless_it_is_told_not_to);
  tcase_add_test(tests, published_arrays_are_arguments);
  tcase_add_test(tests, safetensors_go_there_and_back);
  tcase_add_test(tests, entries_taken_earlier_are_kept);
  tcase_add_test(tests, a_queue_joins_commands);
  tcase_add_loop_test(tests, a_run_is_seen_and_ended_by_kill_or_ctrl_c, 0, 2);
  tcase_add_test(tests, usage_takes_a_period);
  return suite;
}
