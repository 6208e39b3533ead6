#pragma once

#include <gtest/gtest.h>

#include <string>

#include "support/refusal.hpp"

namespace strop::io {

/// Whether `action` is refused as bad input, with a message that has `words` in it.
template <class Action>
::testing::AssertionResult refused(const Action& action, const std::string& words) {
  const std::string message = testing::refusal_of(Fault::input, action);
  if (message.find(words) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the message was: " << message;
}

}  // namespace strop::io
