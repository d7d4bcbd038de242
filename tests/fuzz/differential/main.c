// The command line. Programs run in batches, each in a process of its own, so that a crash is a find like any other.
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "compiler/compile.h"
#include "core/base/literal.h"
#include "core/formats/text.h"
#include "tests/fuzz/differential/fuzzer.h"

enum { BATCH = 200, SECONDS_FOR_ONE = 60, MOST_PRINTED_ELEMENTS = 48 };

static const char usage[] =
    "Usage: differential [OPTION]...\n"
    "Compiles random programs and compares their results with the evaluator's. Prints each that fails, shrunk.\n"
    "\n"
    "  --seed N      the first program; the next has N + 1 (default: 1)\n"
    "  --count N     stop after N programs (default: 1000, or no limit with --seconds)\n"
    "  --seconds N   stop after N seconds\n"
    "  --failures N  stop after N failures (default: 5)\n"
    "  --cpu MODEL   compile for this CPU, by LLVM's name (default: this machine's)\n"
    "  --type TYPE   give many arrays this element type (default: each program chooses)\n"
    "  --cuda        compile for the first GPU, and run there\n"
    "  --passes      run the evaluator on the output of the HLO passes, and no back end\n"
    "  --sharded     give the programs random shardings. With --passes, run the evaluator on all partitions;\n"
    "                without, run on the server that TENSORD_SERVER names: on CPU devices, or with --cuda on 12 GPUs\n"
    "  --print       print each program whole, and run nothing\n";

// What the processes share.
typedef struct progress {
  uint64_t seed;  // Of the program that is being checked, or is next.
  uint64_t agreed, turned_down;
  verdict outcome;
  char fault[512];
} progress;

typedef struct session {
  td_compile_options target;
  td_type usual_type;
  uint64_t end_seed, most_failures;
  time_t deadline;  // 0 for none.
  bool only_prints, shards;
  progress *shared;
  verdict sought;  // While shrinking.
} session;

static bool is_failure(verdict outcome) {
  return outcome > VERDICT_TURNED_DOWN;
}

static bool has_work(const session *s) {
  return s->shared->seed != s->end_seed && (!s->deadline || time(NULL) < s->deadline);
}

// Runs `body` in a child, which leaves its verdict in the shared memory.
static verdict isolated(const session *s, void (*body)(const session *s, const program *p), const program *p) {
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    body(s, p);
    fflush(stdout);
    _exit(EXIT_SUCCESS);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) abort();
  if (status == 0) return s->shared->outcome;
  const char *cause = !WIFSIGNALED(status)          ? "An early exit"
                      : WTERMSIG(status) == SIGALRM ? "A hang"
                                                    : strsignal(WTERMSIG(status));
  snprintf(s->shared->fault, sizeof s->shared->fault, "%s", cause);
  return VERDICT_CRASHED;
}

static void check_one(const session *s, const program *p) {
  program changed = *p;
  const char *fault = NULL;
  alarm(SECONDS_FOR_ONE);
  s->shared->outcome = check(&changed, &s->target, &fault);
  snprintf(s->shared->fault, sizeof s->shared->fault, "%s", fault ? fault : "");
}

static void print_program(const program *p) {
  td_arena *arena = p->module->arena;
  printf("// Seed %" PRIu64 "%s", p->seed, p->donates ? ", donating" : "");
  for (size_t i = 0; optimization_name(i); i++) {
    if (p->disabled >> i & 1) printf(", without %s", optimization_name(i));
  }
  data_list leaves = {0};
  for (size_t i = 0; i < p->arguments.count; i++) append_leaves(arena, &leaves, p->arguments.items[i]);
  for (size_t k = 0; k < leaves.count; k++) {
    const datum *leaf = leaves.items[k];
    printf("\n// Argument %zu:", k);
    for (int64_t i = 0; i < TD_MIN(count_of(leaf), MOST_PRINTED_ELEMENTS); i++) {
      printf(" %s", td_format_element(leaf->shape->type, leaf->data, i).text);
    }
    if (count_of(leaf) > MOST_PRINTED_ELEMENTS) printf(" ...");
  }
  if (p->is_sharded) add_shardings(p->module, p->seed, &(td_compile_options){0});
  td_text text = {0};
  td_print_module(arena, &text, p->module);
  printf("\n%s\n", text.items);
}

// Stops at a failure, with its seed in place.
static void check_batch(const session *s, const program *unused) {
  (void)unused;
  progress *shared = s->shared;
  shared->outcome = VERDICT_AGREED;
  for (int i = 0; i < BATCH && has_work(s); i++, shared->seed++) {
    td_arena arena = {0};
    alarm(SECONDS_FOR_ONE);
    program p = generate(&arena, shared->seed, s->usual_type);
    p.is_sharded = s->shards;
    if (s->only_prints) {
      print_program(&p);
    } else {
      check_one(s, &p);
      if (is_failure(shared->outcome)) return;
      ++*(shared->outcome == VERDICT_AGREED ? &shared->agreed : &shared->turned_down);
    }
    td_arena_free(&arena);
  }
}

static bool fails_alike(const program *candidate, const void *context) {
  const session *s = context;
  return isolated(s, check_one, candidate) == s->sought;
}

static void report(const session *s, const program *unused) {
  (void)unused;
  td_arena arena = {0};
  program p = generate(&arena, s->shared->seed, s->usual_type);
  p.is_sharded = s->shards;
  if (fails_alike(&p, s)) p = shrink(p, fails_alike, s);
  printf("// %s\n", fails_alike(&p, s) ? s->shared->fault : "It does not fail again.");
  print_program(&p);
}

static bool read_number(const char *text, uint64_t *number) {
  char *end = NULL;
  *number = strtoull(text, &end, 10);
  return *text >= '0' && *text <= '9' && !*end;
}

// False for wrong usage.
static bool read_options(int argc, char **argv, session *s, const char **cpu) {
  static const struct option options[] = {{"seed", required_argument, NULL, 0},
                                          {"count", required_argument, NULL, 1},
                                          {"seconds", required_argument, NULL, 2},
                                          {"failures", required_argument, NULL, 3},
                                          {"cpu", required_argument, NULL, 'c'},
                                          {"type", required_argument, NULL, 't'},
                                          {"passes", no_argument, NULL, 'p'},
                                          {"print", no_argument, NULL, 'P'},
                                          {"cuda", no_argument, NULL, 'g'},
                                          {"sharded", no_argument, NULL, 's'},
                                          {0}};
  uint64_t count = 0, seconds = 0, *const numbers[] = {&s->shared->seed, &count, &seconds, &s->most_failures};
  for (int option = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    switch (option) {
    case 'c': *cpu = optarg; break;
    case 't':
      s->usual_type = td_type_by_name(optarg, strlen(optarg));
      if (!td_type_is(s->usual_type, TD_CLASS_ANY)) return false;
      break;
    case 'p': s->target.target.kind = TD_TARGET_INTERPRETER; break;
    case 'g': s->target.target.kind = TD_TARGET_CUDA; break;
    case 's': s->shards = true; break;
    case 'P': s->only_prints = true; break;
    default:
      if (option >= (int)TD_COUNT(numbers) || !read_number(optarg, numbers[option])) return false;
    }
  }
  s->end_seed = s->shared->seed + (count ? count : seconds ? UINT64_MAX : 1000);
  s->deadline = seconds ? time(NULL) + (time_t)TD_MIN(seconds, INT32_MAX) : 0;
  return optind == argc;
}

int main(int argc, char **argv) {
  session s = {.target = {{TD_TARGET_CPU}}, .most_failures = 5};
  s.shared = mmap(NULL, sizeof *s.shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (s.shared == MAP_FAILED) abort();
  s.shared->seed = 1;
  const char *cpu = NULL;
  if (!read_options(argc, argv, &s, &cpu)) {
    fputs(usage, stderr);
    return 2;
  }
  td_target_kind kind = s.target.target.kind;
  td_status status = td_describe_cpu(cpu, 0, &s.target.target);
  s.target.target.kind = kind;
  if (status) {
    fprintf(stderr, "differential: %s\n", td_status_message(status));
    td_status_free(status);
    return 2;
  }
  uint64_t failures = 0;
  while (has_work(&s) && failures < s.most_failures) {
    s.sought = isolated(&s, check_batch, NULL);
    if (!is_failure(s.sought)) continue;
    printf("// FAILED with seed %" PRIu64 ": %s\n", s.shared->seed, s.shared->fault);
    isolated(&s, report, NULL);
    failures++;
    s.shared->seed++;
  }
  if (s.only_prints) return EXIT_SUCCESS;
  printf("// %" PRIu64 " agreed, %" PRIu64 " failed, %" PRIu64 " had no single right answer\n", s.shared->agreed,
         failures, s.shared->turned_down);
  return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
