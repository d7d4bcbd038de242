// What the safetensors format calls the element types.
#pragma once

#include "tensord.h"

// NULL if it lacks the type.
const char *td_safetensors_type_name(td_type type);
