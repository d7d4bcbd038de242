#include "server/base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Parts begin at multiples of this, so that they share no block of the file.
enum { BLOCK_BYTES = 64 << 10 };

// /tmp is often in memory.
static const char *folder(void) {
  const char *chosen = getenv("TMPDIR");
  return chosen && chosen[0] ? chosen : "/var/tmp";
}

static td_status fail(int error) {
  return td_error(TD_RESOURCE_EXHAUSTED, "data that waits for memory cannot be kept in %s: %s", folder(),
                  strerror(error));
}

// A cluster's $TMPDIR is often on NFS, which has no O_TMPFILE.
static int open_nameless(void) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/tensord-XXXXXX", folder());
  int file = mkostemp(path, O_CLOEXEC);
  if (file >= 0) unlink(path);
  return file;
}

td_status td_spool_open(td_spool *spool, uint64_t bytes, td_spool_part *part) {
  if (!spool->part_count) *spool = (td_spool){open_nameless()};
  if (spool->file < 0) return fail(errno);
  spool->part_count++;
  *part = (td_spool_part){spool, spool->end, spool->end, spool->end, spool->end + TD_ROUND_UP(bytes, BLOCK_BYTES)};
  spool->end = part->end;
  return NULL;
}

td_status td_spool_write(td_spool_part *part, td_bytes bytes) {
  for (size_t done = 0; done < bytes.size;) {
    ssize_t count = pwrite(part->spool->file, (const char *)bytes.data + done, bytes.size - done, (off_t)part->written);
    if (count < 0) return fail(errno);
    done += (size_t)count;
    part->written += (size_t)count;
  }
  return NULL;
}

static void discard_until(td_spool_part *part, uint64_t end) {
  if (end <= part->start) return;
  fallocate(part->spool->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)part->start,
            (off_t)(end - part->start));
  part->start = end;
}

td_status td_spool_read(td_spool_part *part, void *data, size_t bytes) {
  ssize_t count = pread(part->spool->file, data, bytes, (off_t)part->read);
  if (count != (ssize_t)bytes) return fail(count < 0 ? errno : EIO);
  part->read += bytes;
  discard_until(part, part->read / BLOCK_BYTES * BLOCK_BYTES);
  return NULL;
}

void td_spool_close(td_spool_part *part) {
  if (!part->spool) return;
  discard_until(part, part->end);
  if (!--part->spool->part_count) close(part->spool->file);
  part->spool = NULL;
}
