#pragma once

#include "target/target.hpp"

namespace strop::emit {

/// LLVM's names for an instruction set. The processor is a plain level, never a core, so that code cannot use
/// an instruction that the runtime does not check for.
struct Processor {
  const char* triple;
  const char* name;
  const char* features;
};

/// Also registers LLVM's back ends, the first time.
Processor processor_for(Isa isa);

}  // namespace strop::emit
