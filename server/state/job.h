// A client's place in a job across hosts, and its launches. The member itself is a thread beside the user's CPU device.
// devices/job/protocol.h has what the server tells it and hears from it.
#pragma once

#include "devices/job/protocol.h"
#include "server/state/request.h"

typedef struct td_job td_job;
typedef struct td_launch_record td_launch_record;

// Each finishes the request once that is done. The first responds with the member's address.
TD_MUST_USE td_status td_job_open(td_request *request, const Td__OpenJob *call);
TD_MUST_USE td_status td_job_join(td_request *request, const Td__JoinJob *call);
// One of those two has finished. If it has failed after it began, the client is in no job any more.
void td_job_settle(td_request *request, td_status status);
// The client has no unfinished request.
void td_job_leave(td_client *client);

// Call it even for an Execute that has failed, since the other members count this run too. If the launch fails
// elsewhere, so does the request. `*launch` is NULL for a run that meets no other member.
TD_MUST_USE td_status td_job_begin_launch(td_request *request, const Td__Execute *call, td_launch_record **launch);
void td_job_name_launch(const td_launch_record *launch, td_gang *gang);
// The request has finished.
void td_job_end_launch(td_launch_record *launch, td_status outcome);
// These two are for td_device_options.
void td_job_share(td_service *service, td_share *share);
void td_job_broadcast(td_service *service, const td_gang *gang, td_bytes bytes);

// A message from a member on this device. An error means that it breaks the protocol.
TD_MUST_USE td_status td_jobs_hear(td_service *service, const td_device *device, td_link_message message,
                                   const char *body);
// The device's process is gone, with its members.
void td_jobs_lose_device(td_service *service, const td_device *device, td_status cause);
// Every second, while it returns true.
bool td_jobs_tidy(td_service *service);
