// One group's exchange between hosts. The arrays are cut into spans, and each span is a round of messages. Several
// rounds are under way at once. Whoever makes a sum gets all its terms, and adds them in the order that one host would.
#pragma once

#include "devices/exchange.h"
#include "devices/job/launch.h"

typedef struct td_rounds td_rounds;

// `slices` has a list for each position in the group whose rank is this member's. NULL if the launch has failed.
td_rounds *td_rounds_begin(td_launch *launch, uint32_t member, const td_exchange *exchange,
                           const td_exchange_group *group, void *const *const *slices);
// Does a little of what can be done now. False if there was nothing.
bool td_rounds_advance(td_rounds *rounds);
// Whether the buffers are free again. They have the results unless the launch has failed.
bool td_rounds_are_over(const td_rounds *rounds);
void td_rounds_free(td_rounds *rounds);
