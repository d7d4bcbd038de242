// Packs a product's weights in a step of their own, so that the product reads its panels where they lie.
#pragma once

#include "compiler/plan/draft.h"

td_weight_packer cpu_pack_weights;
