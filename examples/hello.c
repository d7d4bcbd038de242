// Adds a row to each row of a matrix, on a server that is named or running, or else on a private one.
#include <stdlib.h>
#include <tensord.h>

static void check(td_status status) {
  if (!status) return;
  (void)fprintf(stderr, "%s: %s\n", td_code_name(td_status_code(status)), td_status_message(status));
  exit(EXIT_FAILURE);
}

int main(void) {
  td_shape matrix = TD_SHAPE(TD_F32, 2, 3);
  td_program_builder *b = td_builder_new("hello");
  td_op *row = td_op_constant(b, TD_LITERAL(TD_SHAPE(TD_F32, 3), (float[]){10, 20, 30}));
  td_op *sum = td_op_add(td_op_parameter(b, 0, matrix), td_op_along(row, TD_INTS(1)));

  td_session *session = NULL;
  td_handle program = 0, argument = 0, result = 0;
  td_literal *answer = NULL;
  check(td_connect(&(td_connect_options){.private_by_default = true}, &session));
  // Only the last of these four waits for the server.
  check(td_compile_built(session, sum, NULL, &program, NULL, NULL));
  check(td_upload(session, 0, TD_LITERAL(matrix, (float[]){1, 2, 3, 4, 5, 6}), &argument, NULL));
  check(td_execute(session, program, TD_HANDLES(argument), NULL, &result, NULL));
  check(td_download(session, result, &answer, NULL));
  check(td_literal_print(*answer, stdout));

  td_literal_free(answer);
  td_disconnect(session);
  td_builder_free(b);
  return EXIT_SUCCESS;
}
