// Matches the offers of all ranks of a gang across hosts. Each server hears every offer and keeps a tally of its own.
// What matches does not depend on the order in which the ranks are heard, so all servers come to the same answers.
#pragma once

#include "devices/remote/protocol.h"

typedef struct remote_tally remote_tally;

// NULL without memory.
remote_tally *remote_tally_create(size_t rank_count);
// Accepts NULL.
void remote_tally_free(remote_tally *tally);

// Adds the rank's next offer. Fails once all ranks wait for each other.
TD_MUST_USE td_status remote_tally_add(remote_tally *tally, size_t rank, td_remote_offer offer);
// How many of the rank's last offers the others of their groups have yet to make.
size_t remote_tally_unmatched(const remote_tally *tally, size_t rank);
