#include "devices/host/resident.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/base/arena.h"

static int64_t bytes_of(const char *text, const char *field) {
  const char *found = strstr(text, field);
  return found ? strtoll(found + strlen(field), NULL, 10) << 10 : 0;
}

td_resident_bytes td_read_resident(int status_file) {
  char text[16 << 10];
  ssize_t size = pread(status_file, text, sizeof text - 1, 0);
  text[TD_MAX(size, 0)] = '\0';
  return (td_resident_bytes){bytes_of(text, "\nRssAnon:"), bytes_of(text, "\nRssShmem:")};
}
