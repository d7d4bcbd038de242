// UCX, which moves a job's bytes between hosts. It is loaded on first use, so a server without jobs does not need it.
#pragma once

#include <ucp/api/ucp.h>

#include "core/base/status.h"

// clang-format off
#define TD_UCX_FUNCTIONS(F) \
  F(ucp_am_data_release) F(ucp_am_recv_data_nbx) F(ucp_am_send_nbx) F(ucp_config_read) F(ucp_config_release) \
  F(ucp_ep_close_nbx) F(ucp_ep_create) F(ucp_init_version) F(ucp_mem_map) F(ucp_mem_unmap) \
  F(ucp_request_check_status) F(ucp_request_free) \
  F(ucp_worker_arm) F(ucp_worker_create) F(ucp_worker_destroy) F(ucp_worker_get_address) F(ucp_worker_get_efd) \
  F(ucp_worker_progress) F(ucp_worker_release_address) F(ucp_worker_set_am_recv_handler) F(ucs_status_string)
// clang-format on
#define TD_UCX_MEMBER(name) __typeof__(name) *name;  // NOLINT(bugprone-macro-parentheses)

typedef struct td_ucx_library {
  TD_UCX_FUNCTIONS(TD_UCX_MEMBER)
  ucp_context_h context;  // For all of the process's jobs.
} td_ucx_library;

// Filled in once td_load_ucx has succeeded.
extern td_ucx_library td_ucx;
// It reads files, so a process calls it before it enters a sandbox.
TD_MUST_USE td_status td_load_ucx(void);
// NULL for UCS_OK.
TD_MUST_USE td_status td_ucx_status(ucs_status_t result, const char *what);
