// Reads blocks straight from their files, in the guise of a device that can only `read`.
#pragma once

#include "server/arrays/block.h"

// Gives a pinned copy, which takes no memory and which its block does not know of. `*reader` is NULL at first, and
// lasts as long as its copies do. Read them whole and one after another: the last read of each checks its checksum.
TD_MUST_USE td_status td_file_reader_add(td_device **reader, td_block *block, td_memory *account, td_copy **copy);
