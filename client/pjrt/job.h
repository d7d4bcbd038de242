// Which devices a client has. The processes of a distributed job each have their own server's, and list the others'
// too. Each is a member of one job of the servers, so that their runs can exchange data.
#pragma once

#include "client/pjrt/client.h"
#include "core/base/status.h"

// Fills the client's lists of devices and memories, and joins the job or sets `job_refusal`. Needs the guard of the
// client's arena.
TD_MUST_USE td_status pjrt_find_devices(pjrt_client *client, const pjrt_create_args *args);
// NULL if JAX gave none of this name and type.
const pjrt_named_value *pjrt_find_option(const pjrt_create_args *args, const char *name, unsigned type);

// The numbers of launches, which the processes must agree on. That of a program is 0 if it exchanges nothing.
uint64_t pjrt_program_launch(const char *name, const td_program_info *info);
static inline uint64_t pjrt_copy_launch(int64_t key) {
  return (uint64_t)key | UINT64_C(1) << 63;
}
