// A buffer is a handle on the server, with the shape that it will have.
#pragma once

#include "client/pjrt/device.h"
#include "client/pjrt/outcome.h"
#include "core/base/literal.h"

// Marks a handle that is given as an address. No address has it.
#define PJRT_ADDRESS_BIT (UINT64_C(1) << 62)

struct pjrt_buffer {
  pjrt_device *device;
  pjrt_memory *memory;
  _Atomic td_handle handle;  // 0 once it is deleted or donated.
  pjrt_outcome *maker;       // That of its run, upload or copy.
  pjrt_charge *charge;       // In `maker`.
  atomic_bool is_unasked;    // Uploads and copies get no answer, so `maker` ends only once the server has been asked.
  bool is_copy;
  td_shape shape;  // Of an array or a token.
  int64_t dims[];
};

// Without a handle. `row` is the device's in the run. For an upload or a copy, they are NULL and 0. NULL without
// memory.
pjrt_buffer *pjrt_buffer_new(pjrt_memory *memory, const td_shape *shape, pjrt_outcome *run, size_t row);
// The run is not followed yet.
void pjrt_buffer_fill(pjrt_buffer *buffer, td_handle handle);
// The same for an upload or a copy.
void pjrt_buffer_fill_moved(pjrt_buffer *buffer, td_handle handle);
// For a buffer whose handle has been taken from it.
void pjrt_buffer_count_freed(const pjrt_buffer *buffer);
// Accepts NULL.
void pjrt_buffer_free(pjrt_buffer *buffer);
TD_MUST_USE td_status pjrt_buffer_handle(const pjrt_buffer *buffer, td_handle *handle);
