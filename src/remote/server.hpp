#pragma once

#include <functional>

#include "remote/messages.hpp"

namespace strop::remote {

/// An agent's way to its client.
struct Conversation {
  std::function<Message()> hear;
  std::function<void(const Message&)> say;
  std::function<bool()> has_spoken;  ///< whether `hear` has something to take
};

/// Answers requests until `hear` or `say` throws.
[[noreturn]] void serve(const Conversation& client);

}  // namespace strop::remote
