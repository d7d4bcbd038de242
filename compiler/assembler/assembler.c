#include "compiler/assembler/assembler.h"

#include <dlfcn.h>
#include <string.h>

#define LIBRARY "libnvJitLink.so.13"

// As in nvJitLink.h, which a build need not have. The functions give 0 for success.
enum { INPUT_PTX = 2 };
typedef struct nvJitLink *linker;

typedef struct output {
  int (*get_size)(linker handle, size_t *size);
  int (*get)(linker handle, void *bytes);
} output;

struct td_assembler {
  int (*create)(linker *handle, uint32_t option_count, const char **options);
  int (*add_data)(linker handle, int type, const void *data, size_t size, const char *name);
  int (*complete)(linker handle);
  int (*destroy)(linker *handle);
  output cubin, report, errors;
};

const td_assembler *td_load_assembler(void) {
  static const char *const names[] = {"nvJitLinkCreate",
                                      "nvJitLinkAddData",
                                      "nvJitLinkComplete",
                                      "nvJitLinkDestroy",
                                      "nvJitLinkGetLinkedCubinSize",
                                      "nvJitLinkGetLinkedCubin",
                                      "nvJitLinkGetInfoLogSize",
                                      "nvJitLinkGetInfoLog",
                                      "nvJitLinkGetErrorLogSize",
                                      "nvJitLinkGetErrorLog"};
  static td_assembler loaded;
  void *library = dlopen(LIBRARY, RTLD_NOW), *functions[TD_COUNT(names)];
  _Static_assert(sizeof functions == sizeof loaded, "a name for each function");
  if (!library) library = dlopen(TD_CUDA_LIBRARIES "/" LIBRARY, RTLD_NOW);
  for (size_t i = 0; i < TD_COUNT(names); i++) {
    functions[i] = library ? dlsym(library, names[i]) : NULL;
    if (!functions[i]) return NULL;
  }
  return memcpy(&loaded, (const void *)functions, sizeof loaded);
}

typedef struct job {
  td_arena *arena;
  const td_assembler *assembler;
  linker handle;
  Td__Plan *plan;
  const char *report;
} job;

// Empty on failure. A NUL follows it.
static ProtobufCBinaryData read_output(const job *j, output source) {
  size_t size = 0;
  if (source.get_size(j->handle, &size)) size = 0;
  uint8_t *bytes = TD_NEW(j->arena, uint8_t, size + 1);
  return (ProtobufCBinaryData){size && !source.get(j->handle, bytes) ? size : 0, bytes};
}

static td_status assemble(void *context) {
  job *j = context;
  const td_assembler *a = j->assembler;
  ProtobufCBinaryData ptx = j->plan->objects[0];
  int error = a->add_data(j->handle, INPUT_PTX, ptx.data, ptx.len, "program");
  if (!error) error = a->complete(j->handle);
  if (error) return td_error(TD_INTERNAL, "nvJitLink gives the error %d: %s", error, read_output(j, a->errors).data);
  j->report = (const char *)read_output(j, a->report).data;
  j->plan->cubin = read_output(j, a->cubin);
  return NULL;
}

td_status td_assemble(td_arena *arena, const td_assembler *assembler, int compute_capability, Td__Plan *plan,
                      const char **report) {
  if (!assembler) return td_error(TD_UNAVAILABLE, "the server cannot load " LIBRARY);
  const char *options[] = {td_arena_printf(arena, "-arch=sm_%d", compute_capability), "-no-cache", "-Xptxas=-v"};
  job j = {arena, assembler, .plan = plan};
  int error = assembler->create(&j.handle, TD_COUNT(options), options);
  td_status status = error ? td_error(TD_INTERNAL, "nvJitLink gives the error %d for %s", error, options[0])
                           : td_arena_guard(arena, assemble, &j);
  if (j.handle) assembler->destroy(&j.handle);
  *report = j.report;
  return status;
}
