#pragma once

#include <string>

#include "base/libraries.hpp"

namespace strop::runtime {

/// A vendor's library, opened at run time. It is never closed, since drivers keep threads of their own.
class Library {
 public:
  /// Opens the first of its names that is there, or refuses with a phrase: "NAME was not found; REMEDY".
  explicit Library(const VendorLibrary& library);

  /// Refuses with a phrase where the library lacks it.
  template <class Function>
  void bind(Function*& pointer, const char* function) const {
    pointer = reinterpret_cast<Function*>(require(function));
  }

 private:
  [[nodiscard]] void* require(const char* function) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace strop::runtime
