// From the command line to a command, and from its outcome to the exit status.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/tensorctl/advice.h"
#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/text.h"
#include "core/cli/command_line.h"

static td_status (*const commands[CTL_COMMAND_COUNT])(ctl_job *job) = {
    [CTL_STATUS] = ctl_status,   [CTL_RUN] = ctl_run,     [CTL_BENCH] = ctl_bench, [CTL_PROFILE] = ctl_profile,
    [CTL_EXPLAIN] = ctl_explain, [CTL_PUT] = ctl_put,     [CTL_GET] = ctl_get,     [CTL_LS] = ctl_ls,
    [CTL_RM] = ctl_rm,           [CTL_FEED] = ctl_feed,   [CTL_PS] = ctl_ps,       [CTL_TOP] = ctl_top,
    [CTL_KILL] = ctl_kill,       [CTL_USAGE] = ctl_usage,
};

static td_status obey(ctl_options *options, const td_invocation *invocation) {
  td_strings operands = invocation->operands;
  if (operands.count) {
    options->subject = operands.items[0];
    options->arguments = (td_strings){operands.items + 1, operands.count - 1};
  }
  return ctl_advise(ctl_do_job(options, commands[invocation->command]), options, (ctl_command)invocation->command);
}

// The socket would otherwise get the number of a closed stream, and all that is printed. Writing to these fails.
static void occupy_closed_streams(void) {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
    if (fcntl(stream, F_GETFD) < 0) (void)open("/dev/null", O_RDONLY);
  }
}

int main(int count, char **words) {
  occupy_closed_streams();
  (void)setvbuf(stderr, NULL, _IOFBF, BUFSIZ);
  td_arena arena = {0};
  ctl_options options = {0};
  td_invocation invocation;
  td_status status = td_read_command_line(&arena, &ctl_syntax, count, words, &options, &invocation);
  bool is_misused = td_status_code(status) == TD_INVALID_ARGUMENT;
  if (!status && !invocation.is_answered) status = obey(&options, &invocation);
  if (!status && (fflush(stdout) || ferror(stdout)))
    status = td_error(TD_DATA_LOSS, "cannot print: %s", strerror(errno));
  if (status) {
    (void)fprintf(stderr, "tensorctl: %s: ", td_code_name(td_status_code(status)));
    td_write_escaped(stderr, td_status_message(status), strlen(td_status_message(status)));
    (void)fputc('\n', stderr);
  }
  int exit_status = is_misused ? TD_EXIT_USAGE : status ? EXIT_FAILURE : EXIT_SUCCESS;
  td_status_free(status);
  td_arena_free(&arena);
  return exit_status;
}
