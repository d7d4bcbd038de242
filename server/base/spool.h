// A file without a name, for the data of requests that wait for memory. It is there only while some do.
#pragma once

#include "core/base/arena.h"

// Zero-initialize to start.
typedef struct td_spool {
  int file;
  size_t part_count;
  uint64_t end;
} td_spool;

// One request's bytes, which are read once and in order.
typedef struct td_spool_part {
  td_spool *spool;  // NULL unless it is open.
  uint64_t start, read, written, end;
} td_spool_part;

TD_MUST_USE td_status td_spool_open(td_spool *spool, uint64_t bytes, td_spool_part *part);
TD_MUST_USE td_status td_spool_write(td_spool_part *part, td_bytes bytes);
// At most so many as have been written and not read.
TD_MUST_USE td_status td_spool_read(td_spool_part *part, void *data, size_t bytes);
// Does nothing unless it is open.
void td_spool_close(td_spool_part *part);
