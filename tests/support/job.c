#include "tests/support/job.h"

#include <string.h>

#include "core/base/message.h"
#include "core/base/shape.h"
#include "core/wire/frame.h"
#include "proto/service.pb-c.h"

static const char program[] =
    "HloModule job\nENTRY main {\n x = s32[4] parameter(0)\n t = token[] after-all()\n"
    " fed = (s32[4], token[]) infeed(t)\n y = s32[4] get-tuple-element(fed), index=0\n"
    " u = token[] get-tuple-element(fed), index=1\n sum = s32[4] add(x, y)\n"
    " told = token[] outfeed(sum, u), outfeed_shape=s32[4]\n ROOT z = s32[4] negate(sum)\n}\n";

static td_bytes pack_frame(td_arena *arena, uint64_t id, Td__Request *request, td_bytes data) {
  request->data_bytes = data.size;
  td_bytes message = td_message_pack(arena, &request->base);
  uint8_t prefix[TD_FRAME_PREFIX_BYTES];
  td_frame_encode((td_frame){(uint32_t)message.size, (uint32_t)data.size, id}, prefix);
  td_text frame = {0};
  td_text_append(arena, &frame, prefix, sizeof prefix);
  td_text_append(arena, &frame, message.data, message.size);
  td_text_append(arena, &frame, data.data, data.size);
  return (td_bytes){frame.items, frame.count};
}

#define MESSAGE(Type, name, ...) (&(Td__##Type){PROTOBUF_C_MESSAGE_INIT(&td__##name##__descriptor), __VA_ARGS__})
#define REQUEST(Type, name, CASE, ...)                                                   \
  MESSAGE(Request, request, .timeout_ms = 100000, .call_case = TD__REQUEST__CALL_##CASE, \
          .name = MESSAGE(Type, name, __VA_ARGS__))
#define ADD(data, ...) TD_PUSH(arena, &job, pack_frame(arena, job.count + 1, REQUEST(__VA_ARGS__), data))
#define NO_DATA ((td_bytes){0})
#define NUMBERS(...) ((td_bytes){(int32_t[]){__VA_ARGS__}, sizeof(int32_t[4])})

td_bytes make_hello_frame(td_arena *arena) {
  return pack_frame(arena, UINT32_MAX, REQUEST(Hello, hello, HELLO, .version = TD_PROTOCOL_VERSION), NO_DATA);
}

job_frames make_job(td_arena *arena, uint32_t device) {
  job_frames job = {0};
  Td__ShapeProto *shape = td_shape_to_proto(arena, &TD_SHAPE(TD_S32, 4));
  Td__Queue *queue = MESSAGE(Queue, queue, .device = device);
  ADD(((td_bytes){program, sizeof program - 1}), Compile, compile, COMPILE, .handle = 1, .device = device);
  ADD(NUMBERS(1, 2, 3, 4), TransferToServer, transfer_to_server, TRANSFER_TO_SERVER, .handle = 2, .device = !device,
      .shape = shape);
  ADD(NO_DATA, Publish, publish, PUBLISH, .name = "value", .subject_case = TD__PUBLISH__SUBJECT_HANDLE, .handle = 2,
      .replace = true, .n_leaf_names = 1, .leaf_names = (char *[]){"x"});
  ADD(NO_DATA, Lookup, lookup, LOOKUP, .name = "value", .target_case = TD__LOOKUP__TARGET_HANDLE, .handle = 3);
  ADD(NO_DATA, CopyToDevice, copy_to_device, COPY_TO_DEVICE, .handle = 4, .device = device, .source = 3);
  ADD(NO_DATA, Publish, publish, PUBLISH, .name = "queue", .subject_case = TD__PUBLISH__SUBJECT_QUEUE, .queue = queue,
      .replace = true);
  ADD(NO_DATA, Lookup, lookup, LOOKUP, .name = "queue", .target_case = TD__LOOKUP__TARGET_CHANNEL,
      .channel = MESSAGE(Channel, channel, .number = 1));
  ADD(NO_DATA, Execute, execute, EXECUTE, .executable = 1, .n_devices = 1, .devices = &device, .n_arguments = 1,
      .arguments = (uint64_t[]){4}, .result = 5, .donate = true);
  ADD(NO_DATA, TransferFromOutfeed, transfer_from_outfeed, TRANSFER_FROM_OUTFEED, .queue = queue, .execution = 8);
  ADD(NUMBERS(10, 20, 30, 40), TransferToInfeed, transfer_to_infeed, TRANSFER_TO_INFEED, .queue = queue,
      .shape = shape);
  ADD(NO_DATA, ConstructTuple, construct_tuple, CONSTRUCT_TUPLE, .handle = 6, .device = device, .n_elements = 2,
      .elements = (uint64_t[]){5, 5});
  ADD(NO_DATA, DeconstructTuple, deconstruct_tuple, DECONSTRUCT_TUPLE, .handle = 6, .n_elements = 2,
      .elements = (uint64_t[]){0, 7});
  ADD(NO_DATA, TransferToClient, transfer_to_client, TRANSFER_TO_CLIENT, .handle = 7);
  ADD(NO_DATA, CloseInfeed, close_infeed, CLOSE_INFEED, .queue = queue);
  ADD(NO_DATA, GetShape, get_shape, GET_SHAPE, .handle = 6);
  ADD(NO_DATA, GetComputationStats, get_computation_stats, GET_COMPUTATION_STATS, .handle = 1);
  ADD(NO_DATA, WaitForExecution, wait_for_execution, WAIT_FOR_EXECUTION, .handle = 5);
  ADD(NO_DATA, GetDeviceHandles, get_device_handles, GET_DEVICE_HANDLES, .name = "cpu:0");
  ADD(NO_DATA, GetStatus, get_status, GET_STATUS, );
  ADD(NO_DATA, ListClients, list_clients, LIST_CLIENTS, );
  ADD(NO_DATA, ListPublished, list_published, LIST_PUBLISHED, .after = 1);
  ADD(NO_DATA, Kill, kill, KILL, .client = UINT32_MAX, .request = 1);
  ADD(NO_DATA, Cancel, cancel, CANCEL, .request = 2);
  ADD(NO_DATA, Unpublish, unpublish, UNPUBLISH, .name = "value");
  ADD(NO_DATA, Unpublish, unpublish, UNPUBLISH, .name = "queue");
  ADD(NO_DATA, Unregister, unregister, UNREGISTER, .n_handles = 2, .handles = (uint64_t[]){2, 6});
  return job;
}

static const char gang_program[] =
    "HloModule job, replica_count=3\nadd {\n a = s32[] parameter(0)\n b = s32[] parameter(1)\n ROOT c = s32[] add(a, "
    "b)\n}\n"
    "ENTRY main {\n x = s32[4] parameter(0)\n wide = s32[4,8192] broadcast(x), dimensions={0}\n"
    " sums = s32[4,8192] all-reduce(wide), replica_groups={}, to_apply=add\n"
    " column = s32[4,1] slice(sums), slice={[0:4], [8191:8192]}\n ROOT sum = s32[4] reshape(column)\n}\n";

job_frames make_gang_job(td_arena *arena) {
  job_frames job = {0};
  Td__ShapeProto *shape = td_shape_to_proto(arena, &TD_SHAPE(TD_S32, 4));
  uint32_t devices[] = {2, 0, 4};
  ADD(NO_DATA, GetDeviceHandles, get_device_handles, GET_DEVICE_HANDLES, .cpu_devices = 3);
  ADD(((td_bytes){gang_program, sizeof gang_program - 1}), Compile, compile, COMPILE, .handle = 1);
  ADD(NUMBERS(-5, -10, -15, -20), TransferToServer, transfer_to_server, TRANSFER_TO_SERVER, .handle = 2, .device = 2,
      .shape = shape);
  ADD(NO_DATA, CopyToDevice, copy_to_device, COPY_TO_DEVICE, .handle = 3, .source = 2);
  ADD(NUMBERS(7, 14, 21, 28), TransferToServer, transfer_to_server, TRANSFER_TO_SERVER, .handle = 4, .device = 4,
      .shape = shape);
  ADD(NUMBERS(-5, -10, -15, -20), TransferToServer, transfer_to_server, TRANSFER_TO_SERVER, .handle = 5, .device = 4,
      .shape = shape);
  ADD(NO_DATA, Execute, execute, EXECUTE, .executable = 1, .n_devices = 3, .devices = devices, .n_arguments = 3,
      .arguments = (uint64_t[]){2, 3, 4}, .n_results = 3, .results = (uint64_t[]){6, 7, 0}, .donate = true);
  ADD(NO_DATA, Execute, execute, EXECUTE, .executable = 1, .n_devices = 3, .devices = devices, .n_arguments = 3,
      .arguments = (uint64_t[]){6, 7, 5}, .n_result_leaves = 3, .result_leaves = (uint64_t[]){8, 9, 10}, .donate = true,
      .donate_on_start = true);
  ADD(NO_DATA, GetDeviceHandles, get_device_handles, GET_DEVICE_HANDLES, .cpu_devices = 5);
  ADD(NO_DATA, ListClients, list_clients, LIST_CLIENTS, );
  ADD(NO_DATA, Unregister, unregister, UNREGISTER, .n_handles = 2, .handles = (uint64_t[]){6, 8});
  ADD(NO_DATA, WaitForExecution, wait_for_execution, WAIT_FOR_EXECUTION, .handle = 9);
  ADD(NO_DATA, TransferToClient, transfer_to_client, TRANSFER_TO_CLIENT, .handle = 10);
  return job;
}
