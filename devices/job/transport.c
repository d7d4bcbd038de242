#include "devices/job/transport.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "devices/job/ucx.h"

enum { HANDLER = 1, MOST_CLOSING_STEPS = 1000 };

typedef struct peer {
  td_transport *transport;
  ucp_ep_h endpoint;
  ucs_status_t failure;
} peer;

struct td_transport {
  td_job_opening job;
  td_sockets *sockets;
  ucp_worker_h worker;
  int events;
  bool has_alarm, is_out_of_memory;
  td_transfer *going, *ended;
  td_arrival *arrivals;
  peer peers[];
};

// ---- What UCX calls ----

static void note_failure(peer *other, ucs_status_t result) {
  if (result == UCS_OK || other->failure != UCS_OK) return;
  other->failure = result;
  other->transport->has_alarm = true;
}

static void on_failure(void *context, ucp_ep_h endpoint, ucs_status_t result) {
  (void)endpoint;
  note_failure(context, result);
}

static ucs_status_t on_message(void *context, const void *header, size_t header_bytes, void *data, size_t bytes,
                               const ucp_am_recv_param_t *about) {
  td_transport *self = context;
  td_envelope envelope;
  if (header_bytes != sizeof envelope) return UCS_OK;
  memcpy(&envelope, header, sizeof envelope);
  if (envelope.from >= self->job.member_count || envelope.from == self->job.member) return UCS_OK;
  bool is_awaited = about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
  td_arrival *added = malloc(sizeof *added + (is_awaited ? 0 : bytes));
  if (!added) {
    self->has_alarm = self->is_out_of_memory = true;
    return UCS_OK;
  }
  *added = (td_arrival){envelope, bytes, is_awaited ? data : NULL};
  if (!is_awaited && bytes) memcpy(added->data, data, bytes);
  DL_APPEND(self->arrivals, added);
  return is_awaited ? UCS_INPROGRESS : UCS_OK;
}

static void end_transfer(td_transfer *transfer, ucs_status_t result) {
  td_transport *self = transfer->transport;
  transfer->is_going = false;
  transfer->has_failed = result != UCS_OK;
  note_failure(&self->peers[transfer->member], result);
  DL_DELETE(self->going, transfer);
  DL_APPEND(self->ended, transfer);
}

static void on_sent(void *request, ucs_status_t result, void *context) {
  end_transfer(context, result);
  td_ucx.ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t result, size_t bytes, void *context) {
  (void)bytes;
  on_sent(request, result, context);
}

// ---- Opening and closing ----

static td_status make_worker(td_transport *self) {
  ucp_worker_params_t wishes = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = UCS_THREAD_MODE_SINGLE};
  TD_TRY(td_ucx_status(td_ucx.ucp_worker_create(td_ucx.context, &wishes, &self->worker), "UCX cannot make a worker"));
  if (!td_sockets_are_used(self->sockets))
    return td_error(TD_FAILED_PRECONDITION, "this build of UCX opens its own sockets, which would let strangers in");
  ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                                  UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                    .id = HANDLER,
                                    .flags = UCP_AM_FLAG_WHOLE_MSG,
                                    .cb = on_message,
                                    .arg = self};
  TD_TRY(td_ucx_status(td_ucx.ucp_worker_set_am_recv_handler(self->worker, &handler), "UCX takes no handler"));
  return td_ucx_status(td_ucx.ucp_worker_get_efd(self->worker, &self->events), "UCX gives no descriptor to wait on");
}

td_status td_transport_open(const td_sockets_options *options, td_transport **transport) {
  TD_TRY(td_load_ucx());
  td_transport *self = calloc(1, sizeof *self + options->job.member_count * sizeof(peer));
  if (!self) return td_out_of_memory();
  self->job = options->job;
  for (uint32_t i = 0; i < self->job.member_count; i++) self->peers[i].transport = self;
  td_status status = td_sockets_open(options, &self->sockets);
  if (!status) status = make_worker(self);
  if (status) td_transport_close(self);
  *transport = status ? NULL : self;
  return status;
}

// An address is a seal, the member's number and UCX's own address, which UCX would not check.
enum { NUMBER_OFFSET = TD_SEAL_BYTES, WORKER_OFFSET = NUMBER_OFFSET + sizeof(uint32_t) };

static td_bytes sealed_part(const td_job_address *address) {
  return (td_bytes){address->bytes + NUMBER_OFFSET, address->size - NUMBER_OFFSET};
}

td_status td_transport_address(td_transport *transport, td_job_address *address) {
  ucp_address_t *own = NULL;
  size_t bytes = 0;
  TD_TRY(td_ucx_status(td_ucx.ucp_worker_get_address(transport->worker, &own, &bytes), "UCX gives no address"));
  bool fits = WORKER_OFFSET + bytes <= sizeof address->bytes;
  *address = (td_job_address){(uint32_t)(WORKER_OFFSET + bytes)};
  if (fits) memcpy(address->bytes + WORKER_OFFSET, own, bytes);
  td_ucx.ucp_worker_release_address(transport->worker, own);
  if (!fits) return td_error(TD_INTERNAL, "UCX gives an address of %zu bytes", bytes);
  memcpy(address->bytes + NUMBER_OFFSET, &transport->job.member, sizeof(uint32_t));
  td_job_seal(&transport->job, "address", sealed_part(address), address->bytes);
  return NULL;
}

td_status td_transport_verify(const td_transport *transport, uint32_t member, const td_job_address *address) {
  if (address->size <= WORKER_OFFSET ||
      !td_job_check_seal(&transport->job, "address", sealed_part(address), address->bytes)) {
    return td_error(TD_UNAUTHENTICATED,
                    "the address of member %u is not from this job: its secret, its count of members or its release "
                    "of tensord differs",
                    member);
  }
  TD_REQUIRE(memcmp(address->bytes + NUMBER_OFFSET, &member, sizeof member) == 0,
             "the address in place %u is another member's", member);
  return NULL;
}

td_status td_transport_connect(td_transport *transport, uint32_t member, const td_job_address *address) {
  peer *other = &transport->peers[member];
  ucp_ep_params_t wishes = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                          UCP_EP_PARAM_FIELD_ERR_HANDLER,
                            .address = (const ucp_address_t *)(address->bytes + WORKER_OFFSET),
                            .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                            .err_handler = {on_failure, other}};
  note_failure(other, td_ucx.ucp_ep_create(transport->worker, &wishes, &other->endpoint));
  return td_transport_check(transport, member);
}

static void unregister_bytes(const td_transfer *transfer) {
  if (transfer->registration) td_ucx.ucp_mem_unmap(td_ucx.context, transfer->registration);
}

static void close_endpoint(td_transport *self, ucp_ep_h endpoint) {
  ucp_request_param_t wishes = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  void *request = td_ucx.ucp_ep_close_nbx(endpoint, &wishes);
  if (!UCS_PTR_IS_PTR(request)) return;
  for (int i = 0; i < MOST_CLOSING_STEPS && td_ucx.ucp_request_check_status(request) == UCS_INPROGRESS; i++)
    td_ucx.ucp_worker_progress(self->worker);
  td_ucx.ucp_request_free(request);
}

// Only the end of the worker makes sure that no late bytes land in a buffer.
td_transfer *td_transport_close(td_transport *transport) {
  for (uint32_t i = 0; i < transport->job.member_count; i++) {
    if (transport->peers[i].endpoint) close_endpoint(transport, transport->peers[i].endpoint);
  }
  if (transport->worker) td_ucx.ucp_worker_destroy(transport->worker);
  td_sockets_close(transport->sockets);
  while (transport->arrivals) free(td_transport_take_arrival(transport));
  while (transport->going) end_transfer(transport->going, UCS_ERR_CANCELED);
  td_transfer *ended = transport->ended;
  for (td_transfer *next = ended; next; next = next->next) unregister_bytes(next);
  explicit_bzero(&transport->job, sizeof transport->job);
  free(transport);
  return ended;
}

// ---- Transfers ----

static void begin_transfer(td_transport *self, td_transfer *transfer) {
  transfer->transport = self;
  transfer->is_going = true;
  DL_APPEND(self->going, transfer);
}

// UCX 1.18 crashes when a transfer fails whose bytes it has registered itself, unless it may hook the allocator.
static void register_bytes(td_transfer *transfer, ucp_request_param_t *wishes) {
  ucp_mem_map_params_t range = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                .address = transfer->data,
                                .length = transfer->bytes};
  if (td_ucx.ucp_mem_map(td_ucx.context, &range, &wishes->memh) != UCS_OK) return;
  wishes->op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  transfer->registration = wishes->memh;
}

static void follow(td_transfer *transfer, void *request) {
  if (!UCS_PTR_IS_PTR(request)) end_transfer(transfer, UCS_PTR_STATUS(request));
}

void td_transport_send(td_transport *transport, td_transfer *transfer) {
  const peer *other = &transport->peers[transfer->member];
  transfer->envelope.from = transport->job.member;
  begin_transfer(transport, transfer);
  if (other->failure != UCS_OK || !other->endpoint) {
    end_transfer(transfer, UCS_ERR_NOT_CONNECTED);
    return;
  }
  ucp_request_param_t wishes = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
      .flags = transfer->is_awaited ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER,
      .cb.send = on_sent,
      .user_data = transfer};
  if (transfer->is_awaited) register_bytes(transfer, &wishes);
  follow(transfer, td_ucx.ucp_am_send_nbx(other->endpoint, HANDLER, &transfer->envelope, sizeof transfer->envelope,
                                          transfer->data, transfer->bytes, &wishes));
}

void td_transport_receive(td_transport *transport, td_arrival *arrival, td_transfer *transfer) {
  ucp_request_param_t wishes = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                .cb.recv_am = on_received,
                                .user_data = transfer};
  begin_transfer(transport, transfer);
  transfer->is_awaited = arrival->awaited;
  if (!arrival->awaited) {
    memcpy(transfer->data, arrival->data, arrival->bytes);
    end_transfer(transfer, UCS_OK);
  } else if (transport->peers[transfer->member].failure != UCS_OK) {
    td_ucx.ucp_am_data_release(transport->worker, arrival->awaited);
    end_transfer(transfer, UCS_ERR_NOT_CONNECTED);
  } else {
    register_bytes(transfer, &wishes);
    follow(transfer,
           td_ucx.ucp_am_recv_data_nbx(transport->worker, arrival->awaited, transfer->data, transfer->bytes, &wishes));
  }
  free(arrival);
}

void td_transport_drop(td_transport *transport, td_arrival *arrival) {
  if (arrival->awaited) td_ucx.ucp_am_data_release(transport->worker, arrival->awaited);
  free(arrival);
}

// ---- Events ----

bool td_transport_progress(td_transport *transport) {
  return td_ucx.ucp_worker_progress(transport->worker) || transport->ended || transport->arrivals;
}

td_arrival *td_transport_take_arrival(td_transport *transport) {
  td_arrival *oldest = transport->arrivals;
  if (oldest) DL_DELETE(transport->arrivals, oldest);
  return oldest;
}

td_transfer *td_transport_take_ended(td_transport *transport) {
  td_transfer *oldest = transport->ended;
  if (!oldest) return NULL;
  DL_DELETE(transport->ended, oldest);
  unregister_bytes(oldest);
  return oldest;
}

bool td_transport_take_alarm(td_transport *transport) {
  bool had_alarm = transport->has_alarm;
  transport->has_alarm = false;
  return had_alarm;
}

td_status td_transport_check(const td_transport *transport, uint32_t member) {
  if (transport->is_out_of_memory) return td_out_of_memory();
  if (transport->peers[member].failure == UCS_OK) return NULL;
  TD_TRY(td_sockets_failure(transport->sockets));
  // UCX calls nearly every cause a timeout.
  return td_error(TD_UNAVAILABLE, "the connection to member %u broke", member);
}

void td_transport_wait(td_transport *transport, int file, int timeout_ms) {
  struct pollfd files[] = {{transport->events, POLLIN}, {file, POLLIN}};
  if (td_ucx.ucp_worker_arm(transport->worker) == UCS_OK) poll(files, TD_COUNT(files), timeout_ms);
}
