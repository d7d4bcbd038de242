// The parts of the parser of HLO text. They report errors through the scanner.
#pragma once

#include "core/base/map.h"
#include "core/formats/reader.h"
#include "core/formats/scanner.h"

typedef struct td_parser {
  td_scanner scanner;
  td_reader reader;
  td_module *module;
  td_map computations, instructions;  // By name. The instructions are those of the present computation.
  td_map tuple_shapes;                // By their text, so that comparing equal ones is quick.
} td_parser;

// Reads `, name=value` for as long as that follows.
void td_parse_attributes(td_parser *parser, td_instruction_draft *draft);
