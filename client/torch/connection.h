// The one session of a process that uses tensord without JAX. A forked child makes its own.
// client/python/tensord/_torch/native.py repeats the TD_API declarations of this folder.
#pragma once

#include "tensord.h"

typedef struct td_torch_connection {
  td_session *session;  // NULL until it is connected.
  uint32_t device;
  uint64_t forks;  // How many lie between the first process and this one.
} td_torch_connection;

TD_API extern td_torch_connection td_torch;

// Connects, unless that is done. Every other call of this folder comes after it. `name` may be NULL.
TD_API TD_MUST_USE td_status td_torch_connect(const char *name);
