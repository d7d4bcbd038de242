// Links a plan's objects into this process. Any number may be loaded at once, whatever their symbols are called.
#pragma once

#include "devices/host/threads.h"
#include "proto/executable.pb-c.h"

// For any thread.
typedef struct td_loader td_loader;
typedef struct td_loaded_code td_loaded_code;

TD_MUST_USE td_status td_loader_create(td_loader **loader);
// All code must have been unloaded.
void td_loader_destroy(td_loader *loader);

// Writes one function for each of the plan's kernels. If kernel i has a `shared_symbol`, that function goes to
// `functions[n_kernels + i]`. The plan need not outlive the call.
TD_MUST_USE td_status td_loader_load(td_loader *loader, const Td__Plan *plan, td_tile_function **functions,
                                     td_loaded_code **code);
void td_loader_unload(td_loader *loader, td_loaded_code *code);
