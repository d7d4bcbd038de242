// The top command.
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/clients.h"
#include "client/tensorctl/io/table.h"
#include "client/tensorctl/io/text.h"

typedef struct activity {
  const td_client_info *client;
  double busy, runs_per_second;
} activity;

static int busiest_first(const void *a, const void *b) {
  const activity *first = a, *second = b;
  if (first->busy != second->busy) return first->busy > second->busy ? -1 : 1;
  return (first->client->bytes < second->client->bytes) - (first->client->bytes > second->client->bytes);
}

// Since the earlier list, or else since each connected. Both lists are in the order of the clients' numbers.
static activity *measure(td_arena *arena, const td_client_list *list, const td_client_list *earlier) {
  activity *all = TD_NEW(arena, activity, list->client_count);
  for (size_t i = 0, at = 0, count = earlier ? earlier->client_count : 0; i < list->client_count; i++) {
    const td_client_info *now = &list->clients[i];
    while (at < count && earlier->clients[at].number < now->number) at++;
    td_client_info then =
        at < count && earlier->clients[at].number == now->number ? earlier->clients[at] : (td_client_info){0};
    double seconds = TD_MAX(now->seconds - then.seconds, 1e-9);
    all[i] =
        (activity){now, (now->busy_seconds - then.busy_seconds) / seconds, (double)(now->runs - then.runs) / seconds};
  }
  qsort(all, list->client_count, sizeof *all, busiest_first);
  return all;
}

typedef struct screen {
  td_arena arena;
  const ctl_job *job;
} screen;

static td_status draw(void *context) {
  td_arena *arena = &((screen *)context)->arena;
  const ctl_job *job = ((screen *)context)->job;
  const td_server_report *report = job->report;
  const td_client_list *list = job->clients;
  struct winsize size = {0};
  bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  size_t rows = size.ws_row ? TD_MAX(size.ws_row, 10) - 5U : SIZE_MAX,
         account_rows = TD_MIN(list->account_count + 1, rows / 2);
  int width = size.ws_col ? size.ws_col : INT_MAX;
  if (is_terminal) fputs("\033[H\033[J", stdout);
  printf("tensord %s, up %s: %" PRIu32 " clients, %s live, %" PRIu64 " runs, %" PRIu64 " compiles, %" PRIu64
         " hits\n\n",
         td_plain_text(arena, report->version), ctl_duration(report->uptime_seconds).text, report->clients,
         td_size(report->live_bytes).text, report->runs, report->compiles, report->cache_hits);
  ctl_table accounts = {0}, clients = {0};
  CTL_ROW(arena, &accounts, "USER", "MEMORY", ">HELD", ">LIMIT", ">SHARE");
  for (size_t i = 0; i < list->account_count; i++) {
    const td_account_info *at = &list->accounts[i];
    CTL_ROW(arena, &accounts, at->user, at->memory, td_size(at->held).text, td_size(at->limit).text,
            ctl_number(arena, at->share));
  }
  ctl_print_table_within(arena, &accounts, account_rows, width);
  putchar('\n');
  CTL_ROW(arena, &clients, "ID", "USER", "FROM", "NAME", ">BUSY", ">RUNS/S", ">MEMORY", "WORK");
  const activity *all = measure(arena, list, job->earlier_clients);
  for (const activity *at = all; at < all + list->client_count; at++) {
    const td_client_info *client = at->client;
    CTL_ROW(arena, &clients, ctl_number(arena, client->number), client->user, ctl_client_origin(arena, client),
            client->name, td_arena_printf(arena, "%.0f%%", 100 * at->busy),
            td_arena_printf(arena, "%.1f", at->runs_per_second), td_size(client->bytes).text,
            client->job_count ? ctl_describe_work(arena, client->jobs) : "idle");
  }
  ctl_print_table_within(arena, &clients, rows - account_rows, width);
  if (!is_terminal) putchar('\n');
  return NULL;
}

td_status ctl_top(ctl_job *job) {
  TD_TRY(ctl_connect(job));
  for (size_t shown = 0; !job->options->count || shown < job->options->count; shown++) {
    if (shown) sleep(1);
    td_free(job->earlier_clients);
    job->earlier_clients = job->clients;
    TD_TRY(td_list_clients(job->session, &job->clients));
    td_free(job->report);
    TD_TRY(td_get_server_report(job->session, &job->report));
    screen frame = {.job = job};
    td_status status = td_arena_guard(&frame.arena, draw, &frame);
    td_arena_free(&frame.arena);
    if (status || fflush(stdout) != 0) return status;
  }
  return NULL;
}
