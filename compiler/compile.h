// The compiler's front door. LLVM may end the process on an error, so the server calls this in a worker.
#pragma once

#include "compiler/options.h"
#include "core/hlo/graph.h"
#include "proto/executable.pb-c.h"

// Takes a verified module and changes it. The result lives in the module's arena, which must be under a guard.
// Naming an unknown pass, or disabling one that is no optimization, is an error that lists the choices.
TD_MUST_USE td_status td_compile(td_module *module, const td_compile_options *options, Td__Executable **executable);
