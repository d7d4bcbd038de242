compiler_sources += files('channel_fusion.c', 'compute_steps.c', 'draft.c', 'encode.c', 'flow.c', 'gpu_splits.c', 'liveness.c',
  'loop_nests.c', 'memory.c', 'overlap.c', 'packed_steps.c', 'packing.c', 'profile.c', 'row_fusion.c', 'schedule.c',
  'sources.c', 'stage_fusion.c', 'updates.c', 'weights.c')
