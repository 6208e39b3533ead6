#pragma once

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>

#include "base/format.hpp"

namespace strop {

/// What was refused. The C interface has a status for each, and Python an exception class.
enum class Fault : uint8_t {
  model,        ///< a source model or a compiled file that cannot be read
  unsupported,  ///< a valid model that uses something Strop lacks
  input,        ///< a wrong name, type, shape or option value
  device,       ///< a device or target that is absent or cannot run the file
  system,       ///< the operating system said no: files, memory, threads
};

/// The user's mistake or circumstance: exit status 1.
class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  [[nodiscard]] Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

/// A bug in Strop: exit status 70.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <class... Args>
[[noreturn]] void refuse(Fault fault, std::string_view pattern, const Args&... arguments) {
  throw Error(fault, strop::format(pattern, arguments...));
}

[[noreturn]] void bug(std::string_view what, std::source_location where = std::source_location::current());

/// An invariant, checked in every build.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) bug(what, where);
}

}  // namespace strop
