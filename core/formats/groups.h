// A collective's groups and pairs, in HLO text and in HloInstructionProto.
#pragma once

#include "core/formats/scanner.h"
#include "core/hlo/attributes.h"

// {{0,1},{2,3}}, or [2,2]<=[2,2]T(1,0), or mesh['x'=2,'y'=2] {'x'}
void td_scan_groups(td_scanner *s, td_attributes *attributes);
// {{0,1},{1,0}}
void td_scan_pairs(td_scanner *s, td_attributes *attributes);
void td_print_groups(td_arena *arena, td_text *text, const td_attributes *attributes);
void td_print_pairs(td_arena *arena, td_text *text, const td_attributes *attributes);

void td_groups_to_proto(td_arena *arena, const td_attributes *attributes, Td__HloInstructionProto *proto);
void td_pairs_to_proto(td_arena *arena, const td_attributes *attributes, Td__HloInstructionProto *proto);
TD_MUST_USE td_status td_groups_from_proto(td_arena *arena, const Td__HloInstructionProto *proto,
                                           td_attributes *attributes);
void td_pairs_from_proto(td_arena *arena, const Td__HloInstructionProto *proto, td_attributes *attributes);
