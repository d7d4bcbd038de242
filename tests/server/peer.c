#include "tests/server/peer.h"

#include "core/wire/ring.h"

#include <sys/socket.h>
#include <unistd.h>

#include "client/session/socket.h"
#include "core/base/nibbles.h"

Td__Request *new_request(const char *call) {
  Td__Request *request = td_message_new(&arena, &td__request__descriptor);
  const ProtobufCFieldDescriptor *field =
      protobuf_c_message_descriptor_get_field_by_name(&td__request__descriptor, call);
  request->call_case = field->id;
  *(void **)((char *)request + field->offset) = td_message_new(&arena, field->descriptor);
  return request;
}

Td__Request *upload_request(uint64_t handle, td_shape shape) {
  Td__Request *request = NEW_CALL(transfer_to_server);
  request->transfer_to_server->handle = handle;
  request->transfer_to_server->shape = td_shape_to_proto(&arena, &shape);
  request->data_bytes = td_shape_total_device_bytes(&shape);
  return request;
}

Td__Request *download_request(uint64_t handle) {
  Td__Request *request = NEW_CALL(transfer_to_client);
  request->transfer_to_client->handle = handle;
  return request;
}

int dial_to(const char *address) {
  int peer = -1;
  ASSERT_OK(td_dial(address, TD_NAMED_SOCKET, 100, &peer));
  return peer;
}

int dial(void) {
  return dial_to(server_address());
}

int greet(void) {
  int peer = dial();
  Td__Request *request = NEW_CALL(hello);
  request->hello->version = TD_PROTOCOL_VERSION;
  ASSERT_OK(call(peer, request, NO_BYTES, NULL));
  return peer;
}

void send_bytes(int peer, const void *bytes, size_t size) {
  ck_assert_int_eq(send(peer, bytes, size, MSG_NOSIGNAL), size);
}

void send_frame(int peer, uint64_t id, td_bytes message, td_bytes payload) {
  uint8_t prefix[TD_FRAME_PREFIX_BYTES];
  td_frame_encode((td_frame){(uint32_t)message.size, (uint32_t)payload.size, id}, prefix);
  td_text whole = {0};
  td_text_append(&arena, &whole, prefix, sizeof prefix);
  td_text_append(&arena, &whole, message.data, message.size);
  td_text_append(&arena, &whole, payload.data, payload.size);
  send_bytes(peer, whole.items, whole.count);
}

void send_request(int peer, uint64_t id, const Td__Request *request, td_bytes payload) {
  send_frame(peer, id, td_message_pack(&arena, &request->base), payload);
}

static td_bytes receive_bytes(int peer, size_t size) {
  char *bytes = TD_NEW(&arena, char, size);
  // Even so, a read stops after a byte that has descriptors.
  for (ssize_t done = 0, got = 0; done < (ssize_t)size; done += got) {
    got = recv(peer, bytes + done, size - done, MSG_WAITALL);
    ck_assert_int_gt(got, 0);
  }
  return (td_bytes){bytes, size};
}

frame next_frame(int peer) {
  td_frame prefix;
  ASSERT_OK(td_frame_decode(receive_bytes(peer, TD_FRAME_PREFIX_BYTES).data, &prefix));
  ProtobufCMessage *message = NULL;
  if (!td_frame_continues(prefix)) {
    ASSERT_OK(
        td_message_unpack(&arena, &td__response__descriptor, receive_bytes(peer, prefix.message_bytes), &message));
  }
  return (frame){prefix.id, (Td__Response *)message, receive_bytes(peer, prefix.payload_bytes)};
}

td_status receive(int peer, uint64_t id, Td__Response **response) {
  frame next = next_frame(peer);
  ck_assert_uint_eq(next.id, id);
  ck_assert_ptr_nonnull(next.response);
  if (response) *response = next.response;
  const Td__Error *error = next.response->error;
  return error ? td_error((td_code)error->code, "%s", error->message) : NULL;
}

td_status call(int peer, const Td__Request *request, td_bytes payload, Td__Response **response) {
  static uint64_t id = UINT32_MAX;
  send_request(peer, ++id, request, payload);
  return receive(peer, id, response);
}

void expect_end(int peer) {
  char rest[BUFSIZ];
  while (recv(peer, rest, sizeof rest, 0) > 0) {
  }
  close(peer);
}

void peek_descriptors(int peer, int *passed, size_t count) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int[2]))];
  struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  ck_assert(recvmsg(peer, &message, MSG_PEEK) == 1 && CMSG_FIRSTHDR(&message));
  memcpy(passed, CMSG_DATA(CMSG_FIRSTHDR(&message)), count * sizeof(int));
}

int greet_with_ring(int passed[2]) {
  int peer = dial();
  Td__Request *hello = NEW_CALL(hello);
  hello->hello->version = TD_PROTOCOL_VERSION;
  hello->hello->takes_ring = true;
  ASSERT_OK(call(peer, hello, NO_BYTES, NULL));
  send_request(peer, 2, upload_request(7, TD_SHAPE(TD_S32, 3 << 20)), (td_bytes){"four", 4});
  peek_descriptors(peer, passed, 2);
  ck_assert_int_eq(next_frame(peer).response->body_case, TD__RESPONSE__BODY_RING);
  return peer;
}

void send_slots(int peer, uint8_t slot, uint32_t bytes, size_t count) {
  uint8_t prefixes[TD_RING_SLOTS + 1][TD_FRAME_PREFIX_BYTES];
  for (size_t i = 0; i < count; i++) td_frame_encode((td_frame){0, bytes, 2, slot}, prefixes[i]);
  send_bytes(peer, prefixes, count * TD_FRAME_PREFIX_BYTES);
}
