// Runs one program on four devices. Each replica gets its own argument, and all get the sum.
#include <stdlib.h>
#include <tensord.h>

enum { REPLICAS = 4 };

static const char text[] =
    "HloModule sum, replica_count=4\n"
    "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY main { x = f32[2] parameter(0)  ROOT y = f32[2] all-reduce(x), replica_groups={}, to_apply=add }\n";

static void check(td_status status) {
  if (!status) return;
  (void)fprintf(stderr, "%s: %s\n", td_code_name(td_status_code(status)), td_status_message(status));
  exit(EXIT_FAILURE);
}

int main(void) {
  td_session *session = NULL;
  check(td_connect(&(td_connect_options){.private_by_default = true}, &session));
  check(td_want_cpu_devices(session, REPLICAS));

  int64_t devices[REPLICAS];
  td_handle program = 0, arguments[REPLICAS], results[REPLICAS];
  for (int i = 0; i < REPLICAS; i++) {
    char name[16];
    uint32_t device = 0;
    (void)snprintf(name, sizeof name, "cpu:%d", i);
    check(td_find_device(session, name, &device));
    check(td_upload(session, device, TD_LITERAL(TD_SHAPE(TD_F32, 2), (float[]){1, (float)i}), &arguments[i], NULL));
    devices[i] = device;
  }
  check(td_compile_program(session, text, sizeof text - 1, &(td_program_options){.device = (uint32_t)devices[0]},
                           &program, NULL, NULL));
  td_gang_options gang = {.devices = {REPLICAS, devices}};
  check(td_execute_gang(session, program, (td_handles){REPLICAS, arguments}, &gang, NULL, results, NULL));

  td_literal *answer = NULL;
  check(td_download(session, results[REPLICAS - 1], &answer, NULL));
  check(td_literal_print(*answer, stdout));
  td_literal_free(answer);
  td_disconnect(session);
  return EXIT_SUCCESS;
}
