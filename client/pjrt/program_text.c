// Giving a compiled program back, for as_text().
#include "client/pjrt/calls.h"
#include "client/pjrt/executable.h"
#include "client/pjrt/interrupt.h"
#include "client/pjrt/package.h"

static _Thread_local const void **catcher;

void td_pjrt_catch_executable(const void **executable) {
  catcher = executable;
}

// The server keeps no text, so this compiles again.
td_status td_pjrt_partitioned_text(const void *caught, const char **text, size_t *bytes, void **owner) {
  const pjrt_executable *executable = caught;
  td_session *session = executable->client->session;
  TD_TRY(pjrt_check_process(executable->client));
  td_program_options options = {executable->assignment.target,
                                .dumped_passes = (const char *const[]){"partition", NULL}};
  td_handle handle = 0;
  td_program_info *info = NULL;
  td_future *done = NULL;
  TD_TRY(td_compile_gang_program(session, executable->name, executable->code.data, executable->code.size, &options,
                                 &executable->gang, &handle, &info, &done));
  td_status status = pjrt_await_interruptibly(done);
  td_release(session, handle);
  if (!status && !info->dump_count) status = td_error(TD_UNIMPLEMENTED, "the server gave no partitioned program");
  if (status) {
    td_free(info);
    return status;
  }
  *text = info->dumps->text;
  *bytes = info->dumps->text_bytes;
  *owner = info;
  return NULL;
}

// What the server made of it has no form that JAX could show, so this is the program as it came.
td_status pjrt_executable_program(pjrt_program_args *args) {
  static const char mlir_magic[] = "ML\xefR";
  const pjrt_executable *executable = args->self;
  if (catcher) *catcher = executable;
  TD_SUPPORT(!catcher || executable->assignment.partitions == 1, "a partitioned program is given only as text");
  td_bytes code = executable->code;
  if (code.size < sizeof mlir_magic || memcmp(code.data, mlir_magic, strlen(mlir_magic)) != 0) {
    return td_error(TD_UNIMPLEMENTED, "only a StableHLO program can be given back");
  }
  // XLA aborts at a larger one.
  if (code.size > INT32_MAX) return td_error(TD_UNIMPLEMENTED, "a program of 2 GiB cannot be given back");
  pjrt_program *program = args->program;
  if (program->code.bytes && program->code.size < code.size) return td_invalid("there is no room for the program");
  if (program->code.bytes) memcpy((char *)program->code.bytes, code.data, code.size);
  program->code.size = code.size;
  program->format = pjrt_text_of("mlir");
  return NULL;
}
