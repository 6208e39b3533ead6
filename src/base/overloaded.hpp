#pragma once

namespace strop {

/// A visitor made of lambdas, so that `std::visit` reports a missed case when compiling.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace strop
