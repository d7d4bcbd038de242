// NumPy's .npz format: a zip archive of .npy files. Our manifest is in its comments, which np.load passes over.
#pragma once

#include <zip.h>

#include "client/tensorctl/io/manifest.h"

// `*archive` is the caller's to discard, even after an error. A tensor gets its name, and its place as `offset`.
// `*manifest` may become NULL.
TD_MUST_USE td_status ctl_open_npz(td_arena *arena, const char *path, zip_t **archive, ctl_tensors *tensors,
                                   ctl_manifest **manifest);
// A stream of the tensor's .npy file, to be closed before the archive.
TD_MUST_USE td_status ctl_open_npz_member(zip_t *archive, const ctl_tensor *tensor, FILE **file);

// Downloads the tensors one at a time, and stores them uncompressed as np.savez does.
TD_MUST_USE td_status ctl_write_npz(td_arena *arena, td_session *session, ctl_tensors tensors, const char *manifest,
                                    FILE *file);
