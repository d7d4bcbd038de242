// usage: time_transfers MIB
// Prints the best GB/s of an upload of that size to the first GPU of $TENSORD_SERVER, and of a download.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/base/status.h"

enum { ROUNDS = 5 };

// The server says that a value is there before the card has its last bytes, so a download of one byte follows.
static td_status upload(td_session *session, uint32_t device, td_literal array, td_handle *value) {
  td_literal byte = TD_LITERAL(TD_SCALAR(TD_U8), &(uint8_t){0});
  td_handle last = 0;
  TD_TRY(td_upload(session, device, array, value, NULL));
  TD_TRY(td_upload(session, device, byte, &last, NULL));
  return td_download_into(session, last, byte, NULL);
}

static td_status measure(td_session *session, td_literal array) {
  uint32_t device = 0;
  TD_TRY(td_find_device(session, "cuda", &device));
  int64_t up_ns = INT64_MAX, down_ns = INT64_MAX;
  for (int i = 0; i < ROUNDS; i++) {
    td_handle value = 0;
    int64_t start = td_now_ns();
    TD_TRY(upload(session, device, array, &value));
    int64_t middle = td_now_ns();
    TD_TRY(td_download_into(session, value, array, NULL));
    int64_t end = td_now_ns();
    if (middle - start < up_ns) up_ns = middle - start;
    if (end - middle < down_ns) down_ns = end - middle;
    td_release(session, value);
  }
  double bytes = (double)array.shape.dims[0];
  printf("%.2f %.2f\n", bytes / (double)up_ns, bytes / (double)down_ns);
  return NULL;
}

int main(int count, char **arguments) {
  int64_t bytes = count == 2 ? strtoll(arguments[1], NULL, 10) * (1 << 20) : 0;
  char *data = bytes > 0 ? malloc((size_t)bytes) : NULL;
  if (!data) return 2;
  memset(data, 1, (size_t)bytes);
  td_session *session = NULL;
  td_status status = td_connect(NULL, &session);
  if (!status) status = measure(session, TD_LITERAL(TD_SHAPE(TD_U8, bytes), data));
  if (status) fprintf(stderr, "time_transfers: %s\n", td_status_message(status));
  int outcome = status ? EXIT_FAILURE : EXIT_SUCCESS;
  td_status_free(status);
  td_disconnect(session);
  free(data);
  return outcome;
}
