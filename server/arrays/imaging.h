// Making the image of a bundle.
#pragma once

#include "server/arrays/block.h"

// Whether a request on `place` may borrow from the bundle's image.
bool td_bundle_lends_to(const td_bundle *bundle, const td_place *place);
// Whether such a request should have one made, if there is room. It has none.
bool td_bundle_wants_image(const td_bundle *bundle, const td_place *place);
// The room that making it needs. That is less than its size if it replaces the only copies, which go one by one.
// For the one that is there twice meanwhile, only the whole needs room.
td_shortage td_bundle_image_room(const td_bundle *bundle);
// Drops the copies that the image will replace, where that loses nothing.
void td_bundle_drop_spare_copies(td_bundle *bundle);
// Has it load, at the cost of its `payer`, who has that much room.
TD_MUST_USE td_status td_bundle_start_image(td_bundle *bundle);
