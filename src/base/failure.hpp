#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace strop {

/// Why a run ends early: a sentence in pieces, with a number that only the run knows between each two.
struct Failure {
  static constexpr size_t most_numbers = 2;

  std::vector<std::string> pieces;
  bool operator==(const Failure&) const = default;

  [[nodiscard]] std::string sentence(std::span<const int64_t> numbers) const {
    std::string text;
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (i > 0) text += i <= numbers.size() ? std::to_string(numbers[i - 1]) : "?";
      text += pieces[i];
    }
    return text;
  }
};

}  // namespace strop
