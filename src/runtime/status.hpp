#pragma once

#include <span>

#include "base/error.hpp"
#include "base/failure.hpp"

namespace strop::runtime {

/// `status` is what a launch that failed has left: which of its `failures`, from 1, and then that one's
/// numbers.
[[noreturn]] inline void refuse_for(std::span<const Failure> failures, std::span<const int64_t> status) {
  ensure(status[0] >= 1 && status[0] <= std::ssize(failures),
         "a launch failed for a reason that it does not list");
  refuse(Fault::input, "{}", failures[static_cast<size_t>(status[0] - 1)].sentence(status.subspan(1)));
}

}  // namespace strop::runtime
