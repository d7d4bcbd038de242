// LLVM 19 makes wrong PTX of a few instructions. Its passes make them out of others, so they are replaced afterwards.
#pragma once

#include "compiler/llvm/builder.h"

void gpu_mend(LLVMModuleRef module);
