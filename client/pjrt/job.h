// Which devices a client has. In a distributed job each process has its own server's, and lists the others' too.
#pragma once

#include "client/pjrt/client.h"
#include "core/base/status.h"

// Fills the client's lists of devices and memories. Needs the guard of the client's arena.
TD_MUST_USE td_status pjrt_find_devices(pjrt_client *client, const pjrt_create_args *args);
// NULL if JAX gave none of this name and type.
const pjrt_named_value *pjrt_find_option(const pjrt_create_args *args, const char *name, unsigned type);
