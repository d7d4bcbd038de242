#include <stdlib.h>
#include <string.h>

#include "core/base/plain_text.h"
#include "core/cli/command_line.h"
#include "devices/executor/executor.h"
#include "server/base/log.h"
#include "server/compile/worker.h"
#include "server/server.h"
#include "server/token_command.h"

static void complain(td_status status) {
  fputs("tensord: ", stderr);
  td_write_escaped(stderr, td_status_message(status), strlen(td_status_message(status)));
  fputc('\n', stderr);
}

int main(int count, char **arguments) {
  if (count == TD_WORKER_ARGUMENT_COUNT && strcmp(arguments[1], TD_WORKER_FLAG) == 0) return td_worker_main(arguments);
  if (count == TD_EXECUTOR_ARGUMENT_COUNT && strcmp(arguments[1], TD_EXECUTOR_FLAG) == 0)
    return td_executor_main(arguments);

  td_options options;
  td_status status = td_options_parse(count, arguments, &options);
  if (status) {
    complain(status);
    td_status_free(status);
    return TD_EXIT_USAGE;
  }
  if (options.is_answered) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return EXIT_SUCCESS;
    perror("tensord: cannot print");
    return EXIT_FAILURE;
  }

  if (options.command == TD_SERVE) {
    options.owner = td_find_owner();
    status = td_log_start(options.log_level, options.log_format == TD_LOG_AS_JSON);
    if (!status) status = td_serve(&options);
    if (status) TD_LOG(TD_ERROR, "stop", TD_LOG_STATUS(status));
    td_log_flush();
  } else if ((status = td_token_command(&options))) {
    complain(status);
  }
  int exit_status = status ? EXIT_FAILURE : EXIT_SUCCESS;
  td_status_free(status);
  return exit_status;
}
