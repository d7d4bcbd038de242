// Host memory for arrays, shared by the process's devices and for any thread.
//
// A small array comes from malloc. A large one is a piece with pages of its own. Faulting in fresh pages costs more
// than most kernels, so there may be spare ones: freed pieces are kept for reuse, and a piece fills its last huge page.
#pragma once

#include "core/base/status.h"

#define TD_SMALLEST_PIECE_BYTES (128 << 10)

// Aligned to 64, and not cleared.
TD_MUST_USE td_status td_host_allocate(size_t bytes, void **data);
// `data` may be NULL.
void td_host_release(void *data);
// The most that an array takes besides its bytes and spare pages.
size_t td_host_padding(size_t bytes);

// The most freed memory to keep. It is 0 at first.
void td_host_memory_keep(size_t bytes);
// From now on, there are spare pages only as far as the pieces with them take no more than this.
void td_host_memory_set_ceiling(size_t bytes);
// From now on there are at most so many bytes of spare pages.
void td_host_memory_limit_spares(size_t bytes);
// Pieces that could take more mappings than this lie on malloc's heap, and get no huge pages.
void td_host_memory_limit_mappings(size_t count);
// Gives back all spare pages.
void td_host_memory_trim(void);

typedef struct td_piece_bytes {
  size_t needed;    // The pages that arrays lie in.
  size_t resident;  // Of those and of the spare ones, as the system reports it.
} td_piece_bytes;
td_piece_bytes td_host_memory_measure(void);
