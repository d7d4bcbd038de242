// Stands in for nvJitLink. Its "machine code" is the PTX behind a mark, which only the simulated runtime loads.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/runtime/linker.h"

#pragma GCC visibility push(default)

enum { SUCCESS, UNRECOGNIZED_OPTION, MISSING_ARCH, INVALID_INPUT };
enum { INPUT_PTX = 2 };

typedef struct nvJitLink {
  char architecture[16];
  char *image;
} *linker;

int nvJitLinkCreate(linker *handle, uint32_t count, const char **options);
int nvJitLinkAddData(linker handle, int type, const void *data, size_t size, const char *name);
int nvJitLinkComplete(linker handle);
int nvJitLinkDestroy(linker *handle);
int nvJitLinkGetLinkedCubinSize(linker handle, size_t *size);
int nvJitLinkGetLinkedCubin(linker handle, void *cubin);
int nvJitLinkGetInfoLogSize(linker handle, size_t *size);
int nvJitLinkGetInfoLog(linker handle, char *log);

int nvJitLinkCreate(linker *handle, uint32_t count, const char **options) {
  if (!(*handle = calloc(1, sizeof **handle))) abort();
  for (uint32_t i = 0; i < count; i++) {
    if (sscanf(options[i], "-arch=sm_%15s", (*handle)->architecture) == 1) return SUCCESS;
  }
  return MISSING_ARCH;
}

int nvJitLinkAddData(linker handle, int type, const void *data, size_t size, const char *name) {
  (void)name;
  if (type != INPUT_PTX || handle->image) return INVALID_INPUT;
  if (asprintf(&handle->image, SIM_CUBIN_MARK "%s\n%.*s", handle->architecture, (int)size, (const char *)data) < 0)
    abort();
  return SUCCESS;
}

int nvJitLinkComplete(linker handle) {
  return handle->image ? SUCCESS : INVALID_INPUT;
}

int nvJitLinkDestroy(linker *handle) {
  free((*handle)->image);
  free(*handle);
  *handle = NULL;
  return SUCCESS;
}

int nvJitLinkGetLinkedCubinSize(linker handle, size_t *size) {
  *size = strlen(handle->image) + 1;
  return SUCCESS;
}

int nvJitLinkGetLinkedCubin(linker handle, void *cubin) {
  memcpy(cubin, handle->image, strlen(handle->image) + 1);
  return SUCCESS;
}

int nvJitLinkGetInfoLogSize(linker handle, size_t *size) {
  (void)handle;
  *size = 1;
  return SUCCESS;
}

int nvJitLinkGetInfoLog(linker handle, char *log) {
  (void)handle;
  *log = '\0';
  return SUCCESS;
}

int nvJitLinkGetErrorLogSize(linker handle, size_t *size) __attribute__((alias("nvJitLinkGetInfoLogSize")));
int nvJitLinkGetErrorLog(linker handle, char *log) __attribute__((alias("nvJitLinkGetInfoLog")));
