// Memory that the server shares with a client. It is sealed against resizing, so neither can make the other fault.
#pragma once

#include <stddef.h>

// Gives its descriptor, or -1.
int td_sealed_create(const char *name, size_t bytes, void **mapped);
// NULL on failure. A forked child does not get the mapping.
void *td_sealed_map(int memory, size_t bytes);
