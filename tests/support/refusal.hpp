#pragma once

#include <string>

#include "base/error.hpp"

namespace strop::testing {

/// The message with which `action` is refused. If it is not, or for another fault, a text that says only so.
template <class Action>
std::string refusal_of(Fault expected, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.fault() == expected ? error.what()
                                     : format("fault number {}", static_cast<int>(error.fault()));
  }
  return "no refusal";
}

}  // namespace strop::testing
