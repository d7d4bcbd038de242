// The program for one device.
#pragma once

#include "compiler/partition/program.h"

// Sets the tilings of the ports, and gives the module a new entry. What is left unused stays in it.
void spmd_emit_program(spmd_program *program);
