// A child process's end of its link to the server.
#pragma once

#include "devices/child/link.h"

// The first thing to do. A child that `dies_with_server` is killed then; any other sees the link close.
void td_parent_greet(const char *process_name, bool dies_with_server);

// For one thread. It returns false if the server has closed the link. The body is from malloc, ends in an extra NUL,
// and is NULL if there was no memory for it.
bool td_parent_receive(td_link_message *message, char **body);
// The descriptor that came with the last message, or -1.
int td_parent_take_file(void);

// Any thread may send. What the receiving thread sends may wait until that has no more to read.
void td_parent_send(td_link_message message, const void *body);
// These take `outcome` and `file`.
void td_parent_send_outcome(td_link_message message, td_status outcome);
void td_parent_pass(td_link_message message, int file);
void td_parent_flush(void);
