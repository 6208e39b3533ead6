#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/index.hpp"

namespace strop::runtime {

/// The position of each symbol in a run's table, by name.
using SymbolSlots = std::unordered_map<std::string, size_t>;
SymbolSlots slots_of(const std::vector<Index>& symbols);

/// An `Index` that is quick to evaluate between two launches: it looks up no name, and cannot fail.
class Formula {
 public:
  Formula(const Index& index, const SymbolSlots& slots);

  [[nodiscard]] int64_t operator()(std::span<const int64_t> symbols) const;

 private:
  struct Term {
    int64_t coefficient = 1;
    Index::Kind kind = Index::Kind::symbol;
    size_t slot = 0;
    std::vector<Formula> operands;
  };

  int64_t constant_;
  std::vector<Term> terms_;
};

}  // namespace strop::runtime
