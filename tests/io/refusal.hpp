#pragma once

#include <gtest/gtest.h>

#include <string>

#include "base/error.hpp"

namespace strop::io {

/// Whether `action` is refused with a message that has `words` in it.
template <class Action>
::testing::AssertionResult refused(const Action& action, const std::string& words) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string(error.what()).find(words) != std::string::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message was: " << error.what();
  }
  return ::testing::AssertionFailure() << "it was accepted";
}

}  // namespace strop::io
