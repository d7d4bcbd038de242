// The order of exchanges between GPUs.
//
// A kernel of NCCL's holds its stream until its peers' kernels run, so all GPUs must launch them in one order, and only
// when all members will. Each part of a gang therefore offers the exchanges that it is sure to come to. When all
// members of a group have offered the same, the server gives each a turn, and an executor serves its turns as they
// came.
//
// So a gang that waits for a feed or runs for ever holds up no other, a gang that is cancelled just gets no more turns,
// and parts that disagree are found before they launch anything. Across hosts, the servers tell each other all offers.
#pragma once

#include "devices/remote/proxy.h"

// These three accept any run. The last borrows `outcome`.
TD_MUST_USE td_status remote_add_part(remote_device *self, uint64_t stream, const td_run *run);
void remote_cancel_part(const td_run *run);
void remote_end_part(const td_run *run, td_status outcome);

// OFFERS, and all that remote_on_clique_news takes.
TD_MUST_USE td_status remote_on_gang_news(remote_device *self, td_link_message message, const char *body);
// What another host of the launch has broadcast.
void remote_on_far_offers(uint64_t launch, td_bytes bytes);
// The executor is gone.
void remote_fail_gangs(remote_device *self);
// The stream is closed.
void remote_leave_job(uint64_t stream);
