// The compile worker: tensord, re-executed. Only it reads programs that have not been verified.
#pragma once

// Its command line: tensord FLAG MEMORY_LIMIT CPU_LEVEL THREADS FOR_GPUS. It warms up for that CPU. If the
// last is 1, it loads the GPUs' assembler, which it cannot do from its sandbox.
#define TD_WORKER_FLAG "--compile-worker"
#define TD_WORKER_ARGUMENT_COUNT 6

// The kinds of messages on its link. The worker first says READY. A job is OPTIONS and PROGRAM. If it uses the cache,
// the worker answers KEY, and the server GO_ON or STOP. The worker then sends any DUMPs, and the EXECUTABLE. An ERROR
// ends the job at any point.
typedef enum td_note_kind {
  TD_NOTE_READY,       // No bytes.
  TD_NOTE_OPTIONS,     // A td_target, and then a Compile message.
  TD_NOTE_PROGRAM,     // As the client sent it.
  TD_NOTE_KEY,         // A td_key of the module without its names.
  TD_NOTE_GO_ON,       // No bytes.
  TD_NOTE_STOP,        // No bytes.
  TD_NOTE_DUMP,        // The pass's name, a NUL, and the text.
  TD_NOTE_EXECUTABLE,  // An Executable message.
  TD_NOTE_ERROR,       // The message. The number is the td_code.
} td_note_kind;

int td_worker_main(char **arguments);
