// Uploading the arrays of .npy, .npz and safetensors files.
#pragma once

#include "client/tensorctl/io/manifest.h"
#include "client/tensorctl/job/job.h"

// Gives the value that the files make together. Each of the manifest's tensors has a handle.
TD_MUST_USE td_status ctl_import_files(ctl_job *job, td_strings files, ctl_manifest **value);
