// A guest's executor on the host: tensord, run again. It does for one user what the server's own device would.
#pragma once

// Its command line is: tensord FLAG KIND THREADS.
#define TD_EXECUTOR_FLAG "--executor"
#define TD_EXECUTOR_ARGUMENT_COUNT 4

int td_executor_main(char **arguments);
