#include "core/wire/mailbox.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/arena.h"
#include "core/wire/sealed.h"

enum { OPEN = 1 };

int td_mailbox_create(td_mailbox *mailbox) {
  void *boxes = NULL;
  int memory = td_sealed_create("tensord mailbox", TD_MAILBOX_BYTES, &boxes);
  if (memory < 0) return -1;
  mailbox->in = boxes;
  mailbox->out = mailbox->in + 1;
  return memory;
}

void td_mailbox_accept(td_mailbox *mailbox, int memory) {
  bool fits = lseek(memory, 0, SEEK_END) == TD_MAILBOX_BYTES;
  if (fits && (mailbox->out = td_sealed_map(memory, TD_MAILBOX_BYTES))) mailbox->in = mailbox->out + 1;
  close(memory);
}

void td_mailbox_destroy(td_mailbox *mailbox) {
  if (mailbox->in) munmap(TD_MIN(mailbox->in, mailbox->out), TD_MAILBOX_BYTES);
  mailbox->in = mailbox->out = NULL;
}

// The receiver's count is read only when needed, as its cache line would else travel with every message.
static bool has_room(td_mailbox *mailbox, uint64_t end) {
  if (end - mailbox->taken_seen > TD_BOX_BYTES) mailbox->taken_seen = mailbox->out->taken;
  return end - mailbox->taken_seen <= TD_BOX_BYTES;
}

bool td_mailbox_put(td_mailbox *mailbox, const struct iovec *parts, size_t count) {
  td_box *box = mailbox->out;
  if (!box || box->socket_bytes_read != mailbox->socket_bytes_sent) return false;
  uint64_t state = box->state, position = state / 2, bytes = 0;
  for (size_t i = 0; i < count; i++) bytes += parts[i].iov_len;
  if (!(state & OPEN) || bytes > TD_BOX_BYTES || !has_room(mailbox, position + bytes)) return false;
  for (size_t i = 0; i < count; position += parts[i++].iov_len) {
    size_t start = position % TD_BOX_BYTES, first = TD_MIN(parts[i].iov_len, TD_BOX_BYTES - start);
    if (!first) continue;
    memcpy(box->bytes + start, parts[i].iov_base, first);
    memcpy(box->bytes, (const char *)parts[i].iov_base + first, parts[i].iov_len - first);
  }
  return atomic_compare_exchange_strong(&box->state, &state, state + 2 * bytes);
}

size_t td_mailbox_waiting(const td_mailbox *mailbox) {
  uint64_t bytes = mailbox->in ? mailbox->in->state / 2 - mailbox->in->taken : 0;
  return TD_MIN(bytes, TD_BOX_BYTES);
}

void td_mailbox_take(const td_mailbox *mailbox, void *to, size_t bytes) {
  td_box *box = mailbox->in;
  uint64_t taken = box->taken;
  size_t start = taken % TD_BOX_BYTES, first = TD_MIN(bytes, TD_BOX_BYTES - start);
  memcpy(mempcpy(to, box->bytes + start, first), box->bytes, bytes - first);
  atomic_store_explicit(&box->taken, taken + bytes, memory_order_release);
}

void td_mailbox_open(const td_mailbox *mailbox) {
  td_box *box = mailbox->in;
  if (!box) return;
  if (box->socket_bytes_read != mailbox->socket_bytes_read) box->socket_bytes_read = mailbox->socket_bytes_read;
  if (!(box->state & OPEN)) box->state |= OPEN;
}

size_t td_mailbox_close(const td_mailbox *mailbox) {
  if (mailbox->in) mailbox->in->state &= ~(uint64_t)OPEN;
  return td_mailbox_waiting(mailbox);
}
