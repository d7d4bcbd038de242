// From a program's bytes to a loaded executable, by the cheapest way: the cache in memory, an equal compile that is
// under way, the cache on disk, or a worker.
#pragma once

#include <uv.h>

#include "compiler/options.h"
#include "proto/service.pb-c.h"
#include "server/base/options.h"
#include "server/compile/executable.h"
#include "server/compile/pool.h"

typedef struct td_compiler td_compiler;

// The options and the CPU's strings must outlive the compiler.
// If `*compiler` is set, it must be stopped even after a failure.
TD_MUST_USE td_status td_compiler_create(uv_loop_t *loop, const td_options *options, bool has_gpu,
                                         td_compiler **compiler);
bool td_compiler_is_idle(const td_compiler *compiler);
// As td_cache_shrink.
bool td_compiler_forget(td_compiler *compiler, uint64_t bytes);
// It must be idle. Stop it while the devices are still there, and free it once the loop has run dry.
void td_compiler_stop(td_compiler *compiler);
void td_compiler_free(td_compiler *compiler);

typedef struct td_compiler_counts {
  uint64_t compiles, cache_hits, cache_entries, cache_bytes;
} td_compiler_counts;
td_compiler_counts td_compiler_count(const td_compiler *compiler);

typedef enum td_source { TD_SOURCE_COMPILER, TD_SOURCE_SHARED, TD_SOURCE_MEMORY, TD_SOURCE_DISK } td_source;

typedef struct td_dumps {
  td_arena arena;
  TD_VECTOR(Td__Compiled__Dump *) list;
  td_text text;
  size_t charged_bytes;  // They outlast the compile, until the client has read them.
} td_dumps;

// One client's wish for an executable. Zero-initialize it and set the first four.
typedef struct td_compilation {
  // Called when it wants memory, and when `error` or `executable` has been set, perhaps by td_compilation_submit.
  void (*done)(struct td_compilation *compilation);
  td_memory *account;  // Of the user, on the host. The program and the dumps are charged to it.
  uint32_t share;
  td_device *device;       // The user's, which is to load it.
  td_program_label label;  // Once it has been submitted.
  td_status error;
  td_executable *executable;
  td_source source;
  td_dumps dumps;

  size_t charged_bytes;  // Each who shares a compile pays for the program, since any may be the last to leave.
  struct td_compile_job *job;
  struct td_compilation *prev, *next;
} td_compilation;

// Open it, reserve its memory, add exactly `program_bytes` bytes, and submit it. Closing is needed in any case, and
// cancels at any point.
TD_MUST_USE td_status td_compilation_open(td_compilation *compilation, td_compiler *compiler, const td_place *place,
                                          const Td__Compile *call, size_t program_bytes);
// The caller has checked that there is room for the program.
TD_MUST_USE td_status td_compilation_reserve(td_compilation *compilation);
void td_compilation_add(td_compilation *compilation, td_bytes piece);
void td_compilation_submit(td_compilation *compilation);
// Whether it waits for td_compilation_load, which needs room for `*bytes` in its account.
bool td_compilation_wants_memory(const td_compilation *compilation, size_t *bytes);
void td_compilation_load(td_compilation *compilation);
// For people.
const char *td_compilation_state(const td_compilation *compilation);
void td_compilation_close(td_compilation *compilation);
