#include <algorithm>

#include "kernel/ir.hpp"

namespace strop::kernel {

bool Condition::never() const {
  return std::ranges::any_of(non_negative, [](const Index& index) { return index.bounds().max < 0; });
}

Condition at_most(const Index& a, const Index& b) {
  return always_at_most(a, b) ? Condition{} : Condition{{b - a}};
}

Condition differ(const Index& a, const Index& b) { return at_most(1, max(a - b, b - a)); }

Condition inside(const Index& position, const Index& extent) {
  return at_most(0, position) && at_most(position + 1, extent);
}

Condition operator&&(Condition a, const Condition& b) {
  a.non_negative.insert(a.non_negative.end(), b.non_negative.begin(), b.non_negative.end());
  return a;
}

}  // namespace strop::kernel
