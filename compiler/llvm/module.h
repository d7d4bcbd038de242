// From kernels to machine code through LLVM, for any target.
#pragma once

#include "compiler/llvm/builder.h"
#include "compiler/llvm/unit.h"
#include "compiler/plan/draft.h"

typedef struct td_code_request {
  td_arena *arena;
  const td_compile_options *options;
  td_steps kernels;
  Td__Plan *plan;  // Gets their descriptions and their code.
} td_code_request;

typedef struct ll_backend {
  ll_machine_name machine;
  ll_function function;  // With only what the target decides.
  // `f` lacks its function and its buffers. `description` has only its symbol.
  td_status (*emit_kernel)(ll_function f, Td__Kernel *description);
  // The same for a nest of loops, whose callees come before it. NULL for a target that is given none.
  td_status (*emit_loop_nest)(ll_function f, const kir_loop_nest *nest, Td__Kernel *const *callees,
                              Td__Kernel *description);
  td_status (*link)(ll_function *f);  // May be NULL.
  const char *passes;
  void (*mend)(LLVMModuleRef module);  // After the passes. May be NULL.
  bool runs_minor_passes;              // Of the code generator, such as the reduction of strength in loops.
  LLVMCodeGenFileType file_type;       // Assembly ends in a NUL.
  int most_files;                      // They are compiled at the same time. 0 means 1.
} ll_backend;

TD_MUST_USE td_status ll_generate(const ll_backend *backend, const td_code_request *request);

// A function that depends on no kernel's shapes, and so is compiled once for all that call it.
typedef struct ll_routine {
  const char *name;    // Says all that the code depends on.
  const char *types;   // Of its parameters: 'p' for a pointer, 'i' for an index. It returns nothing.
  const void *detail;  // Must live in the arena.
  void (*emit)(ll_function *f, const void *detail, const ll_value *parameters);  // NULL if the device defines it.
} ll_routine;

void ll_call_routine(ll_function *f, ll_routine routine, ll_value *arguments);
