// A guest's executor on the host: tensord, run again. It does for one user what the server's own device would.
#pragma once

// Its command line is: tensord FLAG KIND THREADS ARRAY_MAPPINGS MALLOC_MAPPINGS. The last two are its shares of the
// mappings that a process may have.
#define TD_EXECUTOR_FLAG "--executor"
#define TD_EXECUTOR_ARGUMENT_COUNT 6

int td_executor_main(char **arguments);
