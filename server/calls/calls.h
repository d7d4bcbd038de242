// Every call of the protocol.
#pragma once

#include "server/state/request.h"

// compile.c
extern const td_call td_compile_call, td_get_computation_stats_call;
// copy.c
extern const td_call td_copy_to_device_call;
// execute.c
extern const td_call td_execute_call;
// feeds.c
extern const td_call td_transfer_to_infeed_call, td_close_infeed_call, td_transfer_from_outfeed_call, td_receipt_call;
// handles.c
extern const td_call td_unregister_call, td_wait_for_execution_call, td_get_shape_call, td_construct_tuple_call,
    td_deconstruct_tuple_call;
// hello.c
extern const td_call td_challenge_call, td_hello_call;
// job.c
extern const td_call td_open_job_call, td_join_job_call;
// lookup.c
extern const td_call td_lookup_call, td_list_published_call;
// oversight.c
extern const td_call td_list_clients_call, td_cancel_call, td_kill_call, td_rename_call;
// publish.c
extern const td_call td_publish_call, td_unpublish_call;
// reset.c
extern const td_call td_reset_device_call;
// status.c
extern const td_call td_get_device_handles_call, td_get_status_call;
// transfer.c
extern const td_call td_transfer_to_server_call, td_transfer_to_client_call;
// usage.c
extern const td_call td_get_usage_call;

// NULL if this version has no such call.
const td_call *td_find_call(Td__Request__CallCase number);
