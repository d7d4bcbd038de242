// A libFuzzer target for the reader that TD_FUZZED_READER names. What it accepts must survive both round trips.
#include <stdio.h>
#include <stdlib.h>

#include "compiler/stablehlo/stablehlo.h"
#include "core/base/plain_text.h"
#include "core/formats/serialize.h"
#include "core/formats/text.h"
#include "core/hlo/signature.h"
#include "core/verify/verify.h"
#include "tests/support/round_trip.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void give_up(const char *fault, td_status status) {
  fprintf(stderr, "%s: %s\n", fault, td_status_message(status));
  abort();
}

static void check_refusal(td_status status) {
  if (td_status_code(status) == TD_INTERNAL) give_up("a fault is no refusal", status);
  if (!td_is_plain_text(td_status_message(status))) give_up("a message is not plain text", status);
  td_status_free(status);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  td_arena arena = {0};
  td_module *module = NULL;
  td_status status = TD_FUZZED_READER(&arena, (td_bytes){data, size}, &module);
  if (!status) status = td_verify(module);
  if (status) {
    check_refusal(status);
  } else {
    td_module_signature(module);
    if ((status = td_check_round_trips(module))) give_up("a round trip failed", status);
  }
  td_arena_free(&arena);
  return 0;
}
