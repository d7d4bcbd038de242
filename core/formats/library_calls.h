// The custom-calls by which programs made for JAX's cpu and cuda platforms reach LAPACK, cuSOLVER and XLA's runtime.
#pragma once

#include "core/formats/replace.h"

// Appends ops that do what the original does, and gives the last. NULL, with nothing appended, if it is no such call or
// has an unknown form. `config` is as XLA prints it, such as {uplo = 76 : ui8}, or NULL.
td_instruction *td_replace_library_call(td_replacer r, const char *target, const char *config);
