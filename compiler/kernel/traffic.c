#include "compiler/kernel/traffic.h"

#include "compiler/kernel/analysis.h"

double td_kernel_bytes(td_arena *arena, kir_kernel kernel) {
  kir_list_buffers(arena, &kernel);
  double *touched = TD_NEW(arena, double, kernel.buffers.count), bytes = 0;
  for (size_t s = 0; s < kernel.stages.count; s++) {
    const kir_stage *stage = kernel.stages.items[s];
    kir_accesses accesses = kir_list_accesses(stage);
    for (const kir_access *access = accesses.items; access < TD_END(accesses); access++) {
      touched[kir_buffer_slot(&kernel, access->buffer)] +=
          kir_trip_count(stage, access->index ? access->index->loops : UINT64_MAX) * td_type_of(access->type)->bits / 8;
    }
  }
  for (size_t i = 0; i < kernel.argument_count; i++)
    bytes += TD_MIN(touched[i], (double)kernel.buffers.items[i]->bytes);
  return bytes;
}
