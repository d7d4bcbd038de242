// The differential fuzzer: random programs, compiled and run against the evaluator.
#pragma once

#include "compiler/options.h"
#include "proto/executable.pb-c.h"
#include "tests/fuzz/differential/judge.h"

typedef struct program {
  uint64_t seed;
  td_module *module;
  data_list arguments;
  bool donates;       // Results take the memory of arguments wherever shapes allow.
  uint64_t disabled;  // A bit for each of `optimization_name`.
  bool is_sharded;    // If it is for one partition, it gets random shardings when it is checked.
} program;

// The same seed gives the same program.
// Many of its arrays have `usual_type`. The seed chooses that too, if it is TD_INVALID_TYPE.
program generate(td_arena *arena, uint64_t seed, td_type usual_type);

// NULL past the last.
const char *optimization_name(size_t number);

typedef enum verdict {
  VERDICT_AGREED,
  VERDICT_TURNED_DOWN,
  VERDICT_NOT_COMPILED,
  VERDICT_WRONG,
  VERDICT_CRASHED,  // Or hung. Only seen from another process.
} verdict;

// Compiles the program, which changes it, and runs it. `*fault` says what went wrong. With the interpreter as the
// target, this tests the passes alone. A target with no cores gets its cores and caches from the program's seed.
verdict check(program *p, const td_compile_options *target, const char **fault);

// Once in a process. The GPU does not survive a fork.
TD_MUST_USE td_status open_gpu(td_target *target);

// One run of a compiled program, and what it must give.
typedef struct trial {
  td_arena *arena;
  dice choices;
  data_list arguments, results;  // Leaves.
  data_list transfers;
  size_t transfers_done;
  bool packs;  // Arrays are as a device holds them, and not as the evaluator does.
} trial;

// Writes an argument or an entry in the trial's form.
void put_array(const trial *t, const datum *array, void *to);

// These return NULL, or the fault.
const char *run_plan(trial *t, const Td__Executable *executable);
const char *run_on_gpu(trial *t, const Td__Executable *executable);
const char *check_results(const trial *t, void *const *results);
const char *serve_feed(trial *t, const td_shape *shape, bool to_device, void *const *leaves);

// Gives the module several partitions, with shardings and manual regions that change no result. An instruction's
// sharding depends on little but its op and shape, so most stay while the program is shrunk. The options get the
// leaves that the partitioner may choose.
void add_shardings(td_module *module, uint64_t seed, td_compile_options *options);
// Partitions the module, and runs it on pieces of the arguments: with the interpreter as the target on the evaluator,
// and otherwise on the CPU devices of the server that TENSORD_SERVER names.
verdict run_sharded(trial *t, td_module *module, const td_compile_options *options, const char **fault);

// The smallest program found that still `fails`, which must not change its argument.
program shrink(program p, bool (*fails)(const program *candidate, const void *context), const void *context);
