// A file that a test and its failing tensord both map, to say what is to fail.
#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static inline void *map_plan_file(const char *path, size_t bytes) {
  int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void *plan =
      ftruncate(file, (off_t)bytes) == 0 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : NULL;
  close(file);
  return plan;
}

// For the test. The servers that it then starts get the plan.
static inline void *offer_plan(const char *variable, const char *path, size_t bytes) {
  setenv(variable, path, 1);
  return map_plan_file(path, bytes);
}

// For the server, whose children do not take part. NULL if there is none.
static inline void *take_plan(const char *variable, size_t bytes) {
  const char *path = getenv(variable);
  void *plan = path ? map_plan_file(path, bytes) : NULL;
  unsetenv(variable);
  return plan;
}
