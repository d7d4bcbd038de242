#include "devices/cuda/worker/gangs/pieces.h"

#include "core/plan/stretches.h"
#include "devices/cuda/worker/copy.h"

td_status td_gpu_exchange_with_self(const td_exchange *exchange, size_t rank, void *const *slices,
                                    cudaStream_t stream) {
  const td_exchange_member *self = &exchange->members[rank];
  bool permutes = exchange->kind == TD__EXCHANGE__KIND__PERMUTE;
  bool has_pieces = exchange->kind == TD__EXCHANGE__KIND__ALL_TO_ALL;
  bool copies = permutes ? self->source == (int64_t)self->position : has_pieces || self->group->size == 1;
  for (size_t i = 0; i < exchange->array_count; i++) {
    size_t bytes = exchange->piece_bytes[i], offset = has_pieces ? self->position * bytes : 0;
    char *operand = slices[2 * i], *result = slices[2 * i + 1];
    if (copies) TD_TRY(td_gpu_copy(result + offset, operand + offset, bytes, stream));
    if (permutes && self->source < 0)
      TD_TRY(td_gpu_check(cudaMemsetAsync(result, 0, bytes, stream), "cannot write zeros"));
  }
  return NULL;
}

int64_t td_gpu_exchange_step_ns(const td_plan_step *step) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < step->slice_count; i++) bytes += step->slices[i].bytes;
  return td_gpu_exchange_ns(bytes);
}
