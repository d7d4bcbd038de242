// What the Python package needs to see that runs are stuck, and to stop them.
#include <stdlib.h>
#include <utlist.h>

#include "client/pjrt/buffer.h"
#include "client/pjrt/interrupt.h"
#include "client/pjrt/package.h"
#include "client/session/threads.h"
#include "core/base/status.h"

// NULL if this process has no runs to look after.
static pjrt_client *own_client(void) {
  pjrt_client *client = pjrt_newest_client;
  return client && !pjrt_is_inherited(client) ? client : NULL;
}

static uint64_t number_of(const pjrt_outcome *outcome) {
  return outcome ? outcome->number : 0;
}

// ---- Cancelling ----

typedef struct cancellation {
  pjrt_ledger *ledger;
  uint64_t newest;
  const uint64_t *spared;  // Sorted addresses, whose reads go on.
  size_t spared_count;
  const char *reason;
} cancellation;

static int compare_addresses(const void *a, const void *b) {
  uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

static bool is_spared(const cancellation *what, const pjrt_outcome *one) {
  uint64_t address = one->read_handle | PJRT_ADDRESS_BIT;
  return one->number > what->newest ||
         (what->spared_count && bsearch(&address, what->spared, what->spared_count, sizeof address, compare_addresses));
}

// The newest goes first, so that no run starts because the one before it has stopped.
static td_status cancel(pjrt_client *client, cancellation what) {
  size_t count = 0;
  pjrt_outcome *one = NULL;
  pthread_mutex_lock(&client->lock);
  DL_COUNT(what.ledger->unfinished, one, count);
  pjrt_outcome **chosen = calloc(count + 1, sizeof(pjrt_outcome *));
  count = 0;
  for (one = what.ledger->unfinished; chosen && one; one = one->next) {
    if (!is_spared(&what, one)) chosen[count++] = pjrt_outcome_retain(one);
  }
  pthread_mutex_unlock(&client->lock);
  if (!chosen) return td_out_of_memory();
  while (count--) {
    td_future_fail(chosen[count]->future, TD_CANCELLED, what.reason);
    pjrt_outcome_release(chosen[count]);
  }
  free(chosen);
  return NULL;
}

td_status td_pjrt_abandon_reads(uint64_t newest, const uint64_t *addresses, size_t count) {
  pjrt_client *client = own_client();
  return client ? cancel(client, (cancellation){&client->reads, newest, addresses, count, "the array is gone"}) : NULL;
}

static bool have_ended_up_to(const pjrt_client *client, const void *number) {
  return !client->runs.unfinished || client->runs.unfinished->number > *(const uint64_t *)number;
}

td_status td_pjrt_cancel(void) {
  pjrt_client *client = own_client();
  if (!client) return NULL;
  td_pjrt_progress now;
  td_pjrt_get_progress(&now);
  uint64_t newest = now.newest_run;
  TD_TRY(cancel(client, (cancellation){&client->runs, newest, .reason = "the run was stopped by tensord.cancel()"}));
  while (!pjrt_await_until(client, have_ended_up_to, &newest, td_monotonic_seconds() + PJRT_INTERRUPT_SECONDS)) {
    if (pjrt_is_interrupted()) break;
  }
  return NULL;
}

// ---- Watching ----

void td_pjrt_get_progress(td_pjrt_progress *progress) {
  pjrt_client *client = own_client();
  *progress = (td_pjrt_progress){0};
  if (!client) return;
  pthread_mutex_lock(&client->lock);
  const pjrt_outcome *oldest = client->runs.unfinished, *reads = client->reads.unfinished;
  *progress = (td_pjrt_progress){client->runs.newest, number_of(oldest), number_of(reads ? reads->prev : NULL),
                                 client->operands_handed, oldest ? oldest->run.ending : 0};
  pthread_mutex_unlock(&client->lock);
}

// From the newest, which is the last to end.
static bool have_callbacks_ended(const pjrt_client *client, const void *only_effects) {
  const pjrt_outcome *oldest = client->runs.unfinished;
  for (const pjrt_outcome *one = oldest ? oldest->prev : NULL; one; one = one == oldest ? NULL : one->prev) {
    bool counts = *(const bool *)only_effects ? one->run.has_effects : one->run.calls_back;
    if (counts && pthread_equal(one->run.thread, pthread_self())) return false;
  }
  return true;
}

bool td_pjrt_await_callbacks(bool only_effects, double seconds) {
  pjrt_client *client = own_client();
  return !client || pjrt_await_until(client, have_callbacks_ended, &only_effects, td_monotonic_seconds() + seconds);
}
