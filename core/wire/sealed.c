#include "core/wire/sealed.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

void *td_sealed_map(int memory, size_t bytes) {
  void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (mapped == MAP_FAILED) return NULL;
  madvise(mapped, bytes, MADV_DONTFORK);
  return mapped;
}

int td_sealed_create(const char *name, size_t bytes, void **mapped) {
  int memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (memory < 0) return -1;
  if (ftruncate(memory, (off_t)bytes) == 0 &&
      fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
      (*mapped = td_sealed_map(memory, bytes))) {
    return memory;
  }
  close(memory);
  return -1;
}
