// The safetensors format: the length of a JSON header in 8 bytes, the header, and the tensors' data without gaps.
// Our manifest is one string of its metadata.
#pragma once

#include "client/tensorctl/io/manifest.h"

typedef struct ctl_safetensors {
  ctl_tensors tensors;     // In the order of their data. The offsets are in the file.
  ctl_manifest *manifest;  // May be NULL.
  const char *metadata;    // The rest of it, as a JSON object. May be NULL.
} ctl_safetensors;

// Reads from the start of the file.
TD_MUST_USE td_status ctl_read_safetensors_header(td_arena *arena, FILE *file, ctl_safetensors *header);
// The tensors are named by ctl_choose_keys. Puts them in the order in which their data must follow.
TD_MUST_USE td_status ctl_write_safetensors_header(td_arena *arena, FILE *file, const td_published *about,
                                                   ctl_tensors tensors);
// The format has room only for a JSON object of strings.
bool ctl_is_safetensors_metadata(const char *metadata);
