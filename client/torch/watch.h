// Noticing that a piece of this process's memory has changed, whoever wrote it, and mostly without reading it.
//
// The contents are known by their hash. Linux 6.7 can mark pages, and clears a page's mark at the first write to it.
// Whole pages that still have their marks need not be hashed again. Calls must not overlap.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct td_watch td_watch;

// The parts of the address space that no other process can write. They are read when first needed, and then serve a
// series of calls. Start with zeros, and free `items` afterwards.
typedef struct td_private_ranges {
  bool is_read;
  size_t count;
  struct td_address_range *items;
} td_private_ranges;

// A device that writes to the memory does not clear marks, so `is_pinned` memory is always hashed. NULL without memory.
td_watch *td_watch_new(const void *start, size_t bytes, bool is_pinned);
// Whether the contents differ from those at the last call. True at the first.
bool td_watch_has_changed(td_watch *watch, td_private_ranges *ranges);
// The memory may be gone by now. Accepts NULL.
void td_watch_free(td_watch *watch);
