#include "devices/cuda/worker/probes/probes.h"

#include <stdio.h>

#include "devices/cuda/worker/probes/halves.h"
#include "devices/cuda/worker/probes/products.h"

// Before this, the compiler uses none of them.
enum { LEAST_CAPABILITY = 80 };

typedef struct probing {
  int capability;
  td_arena arena;
  td_gpu_module module;
} probing;

static td_status load_module(void *context) {
  probing *self = context;
  td_text ptx = {0};
  td_text_printf(&self->arena, &ptx, ".version 8.1\n.target sm_%d\n.address_size 64\n",
                 self->capability < 89 ? 80 : 89);
  td_probe_write_products(&self->arena, &ptx);
  td_probe_write_halves(&self->arena, &ptx, self->capability);
  return td_gpu_module_load(&self->module, ptx.items);
}

static td_status run_probe(probing *self, td_cuda_probe probe) {
  td_parent_send((td_link_message){TD_REMOTE_PROBING, 1U << probe}, NULL);
  td_status status = probe == TD_PROBE_HALVES ? td_probe_check_halves(&self->module, self->capability)
                                              : td_probe_check_products(&self->module, probe);
  td_parent_send((td_link_message){TD_REMOTE_PROBING}, NULL);
  return status;
}

void td_gpu_run_probes(td_cuda_card *card, uint32_t skipped) {
  if (card->compute_capability < LEAST_CAPABILITY) return;
  probing self = {card->compute_capability};
  td_status refusal = td_arena_guard(&self.arena, load_module, &self);
  for (td_cuda_probe probe = 0; probe < TD_PROBE_COUNT; probe++) {
    if (skipped >> probe & 1) continue;
    td_status failure = refusal ? td_status_clone(refusal) : run_probe(&self, probe);
    if (failure) snprintf(card->probe_failures[probe], TD_PROBE_FAILURE_BYTES, "%s", td_status_message(failure));
    td_status_free(failure);
  }
  td_gpu_module_unload(&self.module);
  td_status_free(refusal);
  td_arena_free(&self.arena);
}
