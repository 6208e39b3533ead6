#include "runtime/formula.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace strop::runtime {
namespace {

// A launch that is passed over may have sizes that make no sense, so overflow wraps.
int64_t multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t combine(Index::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Index::Kind::quotient: return floor_divide(a, std::max<int64_t>(b, 1));
    case Index::Kind::remainder: return floor_remainder(a, std::max<int64_t>(b, 1));
    case Index::Kind::min: return std::min(a, b);
    case Index::Kind::max: return std::max(a, b);
    default: return multiply(a, b);
  }
}

}  // namespace

SymbolSlots slots_of(const std::vector<Index>& symbols) {
  SymbolSlots slots;
  for (const Index& symbol : symbols) slots.emplace(name_of(symbol), slots.size());
  return slots;
}

Formula::Formula(const Index& index, const SymbolSlots& slots) : constant_(index.constant()) {
  for (const auto& [atom, coefficient] : index.terms()) {
    Term& term = terms_.emplace_back(Term{coefficient, atom->kind});
    if (atom->operands.empty()) term.slot = slots.at(atom->name);
    for (const Index& operand : atom->operands) term.operands.emplace_back(operand, slots);
  }
}

int64_t Formula::operator()(std::span<const int64_t> symbols) const {
  auto sum = static_cast<uint64_t>(constant_);
  for (const Term& term : terms_) {
    int64_t value = term.operands.empty() ? symbols[term.slot] : term.operands[0](symbols);
    for (size_t i = 1; i < term.operands.size(); ++i)
      value = combine(term.kind, value, term.operands[i](symbols));
    sum += static_cast<uint64_t>(multiply(value, term.coefficient));
  }
  return static_cast<int64_t>(sum);
}

}  // namespace strop::runtime
