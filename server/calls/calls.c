#include "server/calls/calls.h"

static const td_call *const calls[] = {
    [TD__REQUEST__CALL_HELLO] = &td_hello_call,
    [TD__REQUEST__CALL_CHALLENGE] = &td_challenge_call,
    [TD__REQUEST__CALL_GET_DEVICE_HANDLES] = &td_get_device_handles_call,
    [TD__REQUEST__CALL_TRANSFER_TO_SERVER] = &td_transfer_to_server_call,
    [TD__REQUEST__CALL_TRANSFER_TO_CLIENT] = &td_transfer_to_client_call,
    [TD__REQUEST__CALL_COPY_TO_DEVICE] = &td_copy_to_device_call,
    [TD__REQUEST__CALL_COMPILE] = &td_compile_call,
    [TD__REQUEST__CALL_EXECUTE] = &td_execute_call,
    [TD__REQUEST__CALL_WAIT_FOR_EXECUTION] = &td_wait_for_execution_call,
    [TD__REQUEST__CALL_UNREGISTER] = &td_unregister_call,
    [TD__REQUEST__CALL_CONSTRUCT_TUPLE] = &td_construct_tuple_call,
    [TD__REQUEST__CALL_DECONSTRUCT_TUPLE] = &td_deconstruct_tuple_call,
    [TD__REQUEST__CALL_GET_SHAPE] = &td_get_shape_call,
    [TD__REQUEST__CALL_GET_COMPUTATION_STATS] = &td_get_computation_stats_call,
    [TD__REQUEST__CALL_TRANSFER_TO_INFEED] = &td_transfer_to_infeed_call,
    [TD__REQUEST__CALL_CLOSE_INFEED] = &td_close_infeed_call,
    [TD__REQUEST__CALL_TRANSFER_FROM_OUTFEED] = &td_transfer_from_outfeed_call,
    [TD__REQUEST__CALL_RECEIPT] = &td_receipt_call,
    [TD__REQUEST__CALL_RESET_DEVICE] = &td_reset_device_call,
    [TD__REQUEST__CALL_CANCEL] = &td_cancel_call,
    [TD__REQUEST__CALL_GET_STATUS] = &td_get_status_call,
    [TD__REQUEST__CALL_PUBLISH] = &td_publish_call,
    [TD__REQUEST__CALL_LOOKUP] = &td_lookup_call,
    [TD__REQUEST__CALL_UNPUBLISH] = &td_unpublish_call,
    [TD__REQUEST__CALL_LIST_PUBLISHED] = &td_list_published_call,
    [TD__REQUEST__CALL_LIST_CLIENTS] = &td_list_clients_call,
    [TD__REQUEST__CALL_KILL] = &td_kill_call,
    [TD__REQUEST__CALL_RENAME] = &td_rename_call,
    [TD__REQUEST__CALL_GET_USAGE] = &td_get_usage_call,
    [TD__REQUEST__CALL_OPEN_JOB] = &td_open_job_call,
    [TD__REQUEST__CALL_JOIN_JOB] = &td_join_job_call,
};

const td_call *td_find_call(Td__Request__CallCase number) {
  return (size_t)number < TD_COUNT(calls) ? calls[number] : NULL;
}
