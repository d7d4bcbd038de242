#include "devices/cpu/loader.h"

#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/OrcEE.h>
#include <llvm-c/Target.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/base/arena.h"
#include "devices/cpu/code_pages.h"
#include "devices/cpu/math/functions.h"
#include "devices/cpu/routines.h"

// Symbol names that are no longer used stay in memory until a sweep of all names.
enum { UNLOADS_PER_SWEEP = 64 };

// A namespace. LLVM's C API can empty one but not remove it, so they are used again.
struct td_loaded_code {
  LLVMOrcJITDylibRef library;
  td_code_pages *pages;
  td_loaded_code *next;
};

struct td_loader {
  LLVMOrcLLJITRef jit;
  LLVMOrcExecutionSessionRef session;
  void *vector_math;
  // One link at a time: it then runs whole on its caller's thread, and the errors that LLVM reports are its own.
  pthread_mutex_t link_mutex;
  td_status link_error;
  char *free_code, *code_end;  // In the pages of the plan that is being linked.
  td_arena refused_sections;
  td_code_space space;
  size_t library_count;
  pthread_mutex_t unused_mutex;
  td_loaded_code *unused;
  atomic_size_t unloads;
};

static td_status take_error(LLVMErrorRef error) {
  if (!error) return NULL;
  char *message = LLVMGetErrorMessage(error);
  td_status status = td_error(TD_INTERNAL, "cannot load the compiled code: %s", message);
  LLVMDisposeErrorMessage(message);
  return status;
}

// The first error is the cause of the rest.
static void note_link_error(void *context, LLVMErrorRef error) {
  td_loader *loader = context;
  if (loader->link_error) {
    LLVMConsumeError(error);
  } else {
    loader->link_error = take_error(error);
  }
}

// ---- Sections. LLVM's own allocator would take two mappings for each object. ----

// LLVM aborts on NULL, so a section that is refused gets memory that never runs.
static uint8_t *place_section(td_loader *loader, size_t bytes, size_t alignment, bool is_allowed, const char *name) {
  alignment = TD_MAX(alignment, 1);
  size_t gap = -(uintptr_t)loader->free_code & (alignment - 1);
  if (is_allowed && gap + bytes <= (size_t)(loader->code_end - loader->free_code)) {
    loader->free_code += gap + bytes;
    return (uint8_t *)loader->free_code - bytes;
  }
  if (!loader->link_error) loader->link_error = td_error(TD_INTERNAL, "cannot load the compiled code's %s", name);
  uint8_t *spare = TD_NEW(&loader->refused_sections, uint8_t, bytes + alignment);
  return spare + (-(uintptr_t)spare & (alignment - 1));
}

static uint8_t *place_code(void *loader, uintptr_t bytes, unsigned alignment, unsigned number, const char *name) {
  (void)number;
  return place_section(loader, bytes, alignment, true, name);
}

// Kernels have no variables, and only the linker writes the tables of addresses.
static uint8_t *place_data(void *loader, uintptr_t bytes, unsigned alignment, unsigned number, const char *name,
                           LLVMBool is_read_only) {
  (void)number;
  bool is_table = strcmp(name, ".got") == 0 || strncmp(name, ".data.rel.ro", strlen(".data.rel.ro")) == 0;
  return place_section(loader, bytes, alignment, is_read_only || is_table || !bytes, name);
}

static void *share_loader(void *loader) {
  return loader;
}

// The pages are sealed and freed for a whole plan at once.
static LLVMBool skip_sealing(void *loader, char **message) {
  (void)loader;
  (void)message;
  return false;
}

static void skip_freeing(void *loader) {
  (void)loader;
}

static LLVMOrcObjectLayerRef create_linker(void *loader, LLVMOrcExecutionSessionRef session, const char *triple) {
  (void)triple;
  return LLVMOrcCreateRTDyldObjectLinkingLayerWithMCJITMemoryManagerLikeCallbacks(
      session, loader, share_loader, skip_freeing, place_code, place_data, skip_sealing, skip_freeing);
}

// ---- Linking ----

td_status td_loader_create(td_loader **loader) {
  td_loader *self = malloc(sizeof *self);
  if (!self) return td_out_of_memory();
  *self = (td_loader){.link_mutex = PTHREAD_MUTEX_INITIALIZER,
                      .space = {PTHREAD_MUTEX_INITIALIZER},
                      .unused_mutex = PTHREAD_MUTEX_INITIALIZER};
  LLVMInitializeNativeTarget();
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, create_linker, self);
  td_status status = take_error(LLVMOrcCreateLLJIT(&self->jit, builder));
  if (status) {
    free(self);
    return status;
  }
  self->session = LLVMOrcLLJITGetExecutionSession(self->jit);
  // Where there is none, code that calls it fails to load, with the name of the function.
  self->vector_math = dlopen("libmvec.so.1", RTLD_LAZY | RTLD_GLOBAL);
  LLVMOrcExecutionSessionSetErrorReporter(self->session, note_link_error, self);
  *loader = self;
  return NULL;
}

void td_loader_destroy(td_loader *loader) {
  LLVMConsumeError(LLVMOrcDisposeLLJIT(loader->jit));
  for (td_loaded_code *code = loader->unused, *next; code; code = next) {
    next = code->next;
    free(code);
  }
  td_code_space_free(&loader->space);
  td_arena_free(&loader->refused_sections);
  if (loader->vector_math) dlclose(loader->vector_math);
  free(loader);
}

static td_status find_library(td_loader *loader, td_loaded_code **code) {
  pthread_mutex_lock(&loader->unused_mutex);
  *code = loader->unused;
  if (*code) LL_DELETE(loader->unused, *code);
  pthread_mutex_unlock(&loader->unused_mutex);
  if (*code) return NULL;

  LLVMOrcDefinitionGeneratorRef process_symbols = NULL;
  TD_TRY(take_error(LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess(&process_symbols, '\0', NULL, NULL)));
  *code = calloc(1, sizeof **code);
  if (!*code) {
    LLVMOrcDisposeDefinitionGenerator(process_symbols);
    return td_out_of_memory();
  }
  char name[32];
  snprintf(name, sizeof name, "plan%zu", loader->library_count++);
  (*code)->library = LLVMOrcExecutionSessionCreateBareJITDylib(loader->session, name);
  LLVMOrcJITDylibAddGenerator((*code)->library, process_symbols);
  return NULL;
}

typedef struct lookup {
  td_loader *loader;
  td_tile_function **function;
} lookup;

static void take_address(LLVMErrorRef error, LLVMOrcCSymbolMapPairs found, size_t count, void *context) {
  lookup *wanted = context;
  if (error) note_link_error(wanted->loader, error);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): LLVM gives addresses as numbers.
  if (count) *wanted->function = (td_tile_function *)(uintptr_t)found->Sym.Address;
}

static td_status define_own_functions(td_loader *loader, LLVMOrcJITDylibRef library) {
  const struct {
    const td_routine *items;
    size_t count;
  } lists[] = {
      {td_routines, td_routine_count},
      {td_math_functions_16, TD_MATH_FUNCTION_COUNT},
#if defined(__x86_64__)
      {td_math_functions_32, TD_MATH_FUNCTION_COUNT},
      {td_math_functions_64, TD_MATH_FUNCTION_COUNT},
#endif
  };
  size_t count = 0;
  for (size_t i = 0; i < TD_COUNT(lists); i++) count += lists[i].count;
  LLVMOrcCSymbolMapPair *symbols = calloc(count, sizeof *symbols), *next = symbols;
  if (!symbols) return td_out_of_memory();
  for (size_t i = 0; i < TD_COUNT(lists); i++) {
    for (const td_routine *own = lists[i].items; own < lists[i].items + lists[i].count; own++) {
      *next++ = (LLVMOrcCSymbolMapPair){LLVMOrcLLJITMangleAndIntern(loader->jit, own->name),
                                        {(uintptr_t)own->address, {LLVMJITSymbolGenericFlagsCallable}}};
    }
  }
  td_status status = take_error(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(symbols, count)));
  free(symbols);
  return status;
}

static td_status link_plan(td_loader *loader, const Td__Plan *plan, LLVMOrcJITDylibRef library,
                           td_tile_function **functions) {
  TD_TRY(define_own_functions(loader, library));
  for (size_t i = 0; i < plan->n_objects; i++) {
    LLVMMemoryBufferRef object =
        LLVMCreateMemoryBufferWithMemoryRangeCopy((const char *)plan->objects[i].data, plan->objects[i].len, "kernels");
    TD_TRY(take_error(LLVMOrcLLJITAddObjectFile(loader->jit, library, object)));
  }
  LLVMOrcCJITDylibSearchOrderElement place = {library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
  for (size_t i = 0; i < 2 * plan->n_kernels && !loader->link_error; i++) {
    const char *name =
        i < plan->n_kernels ? plan->kernels[i]->symbol : plan->kernels[i - plan->n_kernels]->shared_symbol;
    if (i >= plan->n_kernels && !*name) continue;
    LLVMOrcCLookupSetElement symbol = {LLVMOrcLLJITMangleAndIntern(loader->jit, name),
                                       LLVMOrcSymbolLookupFlagsRequiredSymbol};
    LLVMOrcExecutionSessionLookup(loader->session, LLVMOrcLookupKindStatic, &place, 1, &symbol, 1, take_address,
                                  &(lookup){loader, &functions[i]});
  }
  td_status status = loader->link_error;
  loader->link_error = NULL;
  return status;
}

// An object's sections are parts of it. A stub or a table entry is no longer than the relocation that asks for it.
static td_status open_pages(td_loader *loader, const Td__Plan *plan, td_loaded_code *code) {
  enum { MOST_PADDING_BYTES = 1024 };
  size_t bytes = MOST_PADDING_BYTES;
  for (size_t i = 0; i < plan->n_objects; i++) bytes += 2 * plan->objects[i].len + MOST_PADDING_BYTES;
  TD_TRY(td_code_pages_open(&loader->space, bytes, &code->pages));
  loader->free_code = code->pages->start;
  loader->code_end = loader->free_code + bytes;
  return NULL;
}

td_status td_loader_load(td_loader *loader, const Td__Plan *plan, td_tile_function **functions, td_loaded_code **code) {
  pthread_mutex_lock(&loader->link_mutex);
  td_status status = find_library(loader, code);
  if (!status) status = open_pages(loader, plan, *code);
  if (!status) status = link_plan(loader, plan, (*code)->library, functions);
  if (!status) status = td_code_pages_seal((*code)->pages);
  pthread_mutex_unlock(&loader->link_mutex);
  if (status && *code) {
    td_loader_unload(loader, *code);
    *code = NULL;
  }
  return status;
}

void td_loader_unload(td_loader *loader, td_loaded_code *code) {
  LLVMConsumeError(LLVMOrcJITDylibClear(code->library));
  td_code_pages_free(&loader->space, code->pages);
  code->pages = NULL;
  if (++loader->unloads % UNLOADS_PER_SWEEP == 0) {
    LLVMOrcSymbolStringPoolClearDeadEntries(LLVMOrcExecutionSessionGetSymbolStringPool(loader->session));
  }
  pthread_mutex_lock(&loader->unused_mutex);
  LL_PREPEND(loader->unused, code);
  pthread_mutex_unlock(&loader->unused_mutex);
}
