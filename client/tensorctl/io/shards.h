// The files of a model that may be split into shards.
#pragma once

#include "core/base/arena.h"
#include "core/cli/syntax.h"

// Each of `paths` is a file of arrays, an index of shards or a folder that holds a model. Gives the files of arrays.
// Fails if they are part of a model, as after a broken download.
TD_MUST_USE td_status ctl_list_model_files(td_arena *arena, td_strings paths, td_strings *files);
