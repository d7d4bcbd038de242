// Ties a request to the handles that it takes and makes.
#pragma once

#include "server/state/request.h"

// Looks up the inputs and makes the outputs, skipping those that are 0. The outputs are made even if an input is
// unknown. They are on the request's device, which if it is not set becomes that of the first input.
TD_MUST_USE td_status td_request_bind(td_request *request, td_handles inputs, td_handles outputs);
// The same for a call that must make one handle, on a device that it names.
TD_MUST_USE td_status td_request_bind_one(td_request *request, td_handles inputs, uint64_t output, uint32_t device);
// Fails unless the input is an executable, or a value, as asked.
TD_MUST_USE td_status td_request_check_input(const td_request *request, size_t input, bool is_executable);
// Fails unless the value is on the request's device. The message calls it `what`, with its number.
TD_MUST_USE td_status td_request_check_device(const td_request *request, const td_slot *value, const char *what,
                                              size_t number);
// Whether every input is there. If not, the request now waits, or has been finished with an input's error. With
// `promises_do`, so is a value that a run on the request's own device has promised.
bool td_request_await_inputs(td_request *request, bool promises_do);
