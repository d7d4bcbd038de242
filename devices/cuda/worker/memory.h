// The card's memory, and transfers between it and the staging rings.
//
// The server names a buffer in a read, a release, or another stream's run only once the run that wrote it has been
// seen to end. So writes are all that a user of a buffer has to wait for.
#pragma once

#include "devices/cuda/worker/process.h"

typedef struct td_gpu_buffer td_gpu_buffer;

// `reclaim` frees what is only kept for speed. False if the rings could not be pinned, which makes transfers slower.
bool td_gpu_memory_open(int ordinal, void (*reclaim)(void));
// Lets the tasks that watch the transfers return.
void td_gpu_memory_close(void);
// For use in the order of `stream`. NULL for no bytes.
TD_MUST_USE td_status td_gpu_allocate(size_t bytes, cudaStream_t stream, void **address);
// After the work in `stream`, which may be NULL if all use of the memory has been seen to end. Accepts NULL.
void td_gpu_free(void *address, size_t bytes, cudaStream_t stream);
// Frees it so that it is likely to be given out again for the same size. All use of it must have been seen to end.
void td_gpu_set_aside(void *address, size_t bytes);
// Gives the card all that is not in use.
void td_gpu_trim(void);
// What is in use of the card outside the pool, by any process.
int64_t td_gpu_foreign_bytes(void);

// These four are for the thread that reads the socket. The first gives NULL for a token.
td_gpu_buffer *td_gpu_buffer_named(const td_remote_range *range);
void td_gpu_write(const td_link_message *message, void *body);
void td_gpu_read(const td_link_message *message, void *body);
void td_gpu_release(const td_link_message *message, void *body);
void td_gpu_draft(const td_link_message *message, void *body);
void td_gpu_seal(const td_link_message *message, void *body);
void td_gpu_map(const td_link_message *message, void *body);
void td_gpu_borrow(const td_link_message *message, void *body);

// A program that has run before uses these, so they are to be set aside when they are released.
void td_gpu_mark_steady(td_gpu_buffer *const *buffers, size_t count);
// Gives the addresses for work in `stream` that fills these buffers, or else that reads them. `event` is the caller's.
TD_MUST_USE td_status td_gpu_buffers_to_fill(td_gpu_buffer *const *buffers, size_t count, cudaStream_t stream,
                                             void **addresses);
TD_MUST_USE td_status td_gpu_buffers_to_read(td_gpu_buffer *const *buffers, size_t count, cudaStream_t stream,
                                             cudaEvent_t event, void **addresses);
