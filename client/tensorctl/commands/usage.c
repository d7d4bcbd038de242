// The usage command.
#include <time.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/table.h"
#include "client/tensorctl/io/text.h"

static ctl_brief date_text(uint32_t day) {
  ctl_brief date;
  strftime(date.text, sizeof date.text, "%F", gmtime_r(&(time_t){(time_t)day * CTL_DAY_SECONDS}, &(struct tm){0}));
  return date;
}

static json_t *user_json(td_arena *arena, const td_user_usage *usage) {
#define COUNTER(name) #name, (json_int_t)usage->name
#define REAL(name) #name, usage->name
  return json_pack("{ss sI sf sf sI sf sf sf sI sI}", "user", td_plain_text(arena, usage->user), COUNTER(runs),
                   REAL(cpu_seconds), REAL(gpu_seconds), COUNTER(compiles), REAL(compile_seconds),
                   REAL(memory_byte_seconds), REAL(gpu_memory_byte_seconds), COUNTER(peak_memory_bytes),
                   COUNTER(peak_gpu_memory_bytes));
#undef REAL
#undef COUNTER
}

static td_status print_json(ctl_job *job, const char *since, const char *until) {
  if (!(job->json = json_pack("{ss ss s[]}", "since", since, "until", until, "users"))) return td_out_of_memory();
  for (size_t i = 0; i < job->usage->count; i++) {
    json_t *user = user_json(&job->arena, &job->usage->items[i]);
    if (json_array_append_new(json_object_get(job->json, "users"), user)) return td_out_of_memory();
  }
  return ctl_print_json(json_incref(job->json));
}

static const char *gib_hours(td_arena *arena, double byte_seconds) {
  return td_arena_printf(arena, "%.2f GiB h", byte_seconds / (1 << 30) / 3600);
}

static void print_table(td_arena *arena, const td_usage_list *list) {
  ctl_table table = {0};
  CTL_ROW(arena, &table, "USER", ">RUNS", ">CPU", ">GPU", ">COMPILES", ">COMPILING", ">MEMORY", ">PEAK", ">GPU MEMORY",
          ">GPU PEAK");
  for (size_t i = 0; i < list->count; i++) {
    const td_user_usage *usage = &list->items[i];
    CTL_ROW(arena, &table, usage->user, ctl_number(arena, usage->runs), ctl_duration(usage->cpu_seconds).text,
            ctl_duration(usage->gpu_seconds).text, ctl_number(arena, usage->compiles),
            ctl_duration(usage->compile_seconds).text, gib_hours(arena, usage->memory_byte_seconds),
            td_size(usage->peak_memory_bytes).text, gib_hours(arena, usage->gpu_memory_byte_seconds),
            td_size(usage->peak_gpu_memory_bytes).text);
  }
  ctl_print_table(arena, &table);
}

td_status ctl_usage(ctl_job *job) {
  const ctl_options *options = job->options;
  uint32_t last = options->until.is_given ? options->until.day : (uint32_t)(time(NULL) / CTL_DAY_SECONDS);
  uint32_t first = options->since.is_given ? options->since.day : last - (uint32_t)TD_MIN(options->days - 1, last);
  TD_TRY(ctl_connect(job));
  TD_TRY(td_get_usage(job->session, first, last, &job->usage));
  if (options->json) return print_json(job, date_text(first).text, date_text(last).text);
  printf("From %s to %s, in UTC:\n", date_text(first).text, date_text(last).text);
  print_table(&job->arena, job->usage);
  return NULL;
}
