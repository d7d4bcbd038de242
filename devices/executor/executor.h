// A guest's executor on the host: tensord, run again. It does for one user what the server's own device would.
#pragma once

// Its command line is: tensord FLAG KIND THREADS ARRAY_MAPPINGS MALLOC_MAPPINGS HAS_JOBS. The mappings are its shares
// of those that a process may have. HAS_JOBS is 1 if members of jobs may come to live in it.
#define TD_EXECUTOR_FLAG "--executor"
#define TD_EXECUTOR_ARGUMENT_COUNT 7

int td_executor_main(char **arguments);
