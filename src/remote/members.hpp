// The members of each structure in a message, in the order in which they travel. Each binds them all, so that
// a new one is a compile error here.
#pragma once

#include <concepts>
#include <type_traits>

#include "remote/messages.hpp"

namespace strop::remote {

template <class T, class... Options>
concept OneOf = (std::same_as<std::remove_const_t<T>, Options> || ...);

template <class T, class Visit>
void visit_members(T& value, const Visit& visit) {
  using namespace runtime;
  using namespace timing;
  if constexpr (OneOf<T, Pulse, Resume, Stop>) {
    visit();
  } else if constexpr (OneOf<T, Hello, Describe, Lacking, Release>) {
    auto& [a] = value;
    visit(a);
  } else if constexpr (OneOf<T, Hash, remote::Failure, Described, MissingBackend, Trace::Launch>) {
    auto& [a, b] = value;
    visit(a, b);
  } else if constexpr (OneOf<T, Array, Loaded, Run, Ran, Trace::Thread>) {
    auto& [a, b, c] = value;
    visit(a, b, c);
  } else if constexpr (OneOf<T, Ended, Time, Governor, Trace::Span>) {
    auto& [a, b, c, d] = value;
    visit(a, b, c, d);
  } else if constexpr (OneOf<T, Stages>) {
    auto& [a, b, c, d, e] = value;
    visit(a, b, c, d, e);
  } else if constexpr (OneOf<T, Pace>) {
    auto& [a, b, c, d, e, f] = value;
    visit(a, b, c, d, e, f);
  } else if constexpr (OneOf<T, Load, Round>) {
    auto& [a, b, c, d, e, f, g] = value;
    visit(a, b, c, d, e, f, g);
  } else if constexpr (OneOf<T, Trace, GpuIdentity>) {
    auto& [a, b, c, d, e, f, g, h] = value;
    visit(a, b, c, d, e, f, g, h);
  } else if constexpr (OneOf<T, GpuLimits>) {
    auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value;
    visit(a, b, c, d, e, f, g, h, i, j, k, l);
  } else if constexpr (OneOf<T, MachineState>) {
    auto& [a, b, c, d, e, f, g, h, i, j] = value;
    visit(a, b, c, d, e, f, g, h, i, j);
  } else if constexpr (OneOf<T, DeviceFacts>) {
    auto& [a, b, c, d, e, f, g, h, i] = value;
    visit(a, b, c, d, e, f, g, h, i);
  } else {
    static_assert(OneOf<T, Target>);
    auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, gpu] = value;
    visit(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);
  }
}

/// How many values each enumeration has.
constexpr int value_count(DType /*any*/) { return dtype_count; }
constexpr int value_count(Fault /*any*/) { return static_cast<int>(Fault::system) + 1; }
constexpr int value_count(Isa /*any*/) { return isa_count; }
constexpr int value_count(Api /*any*/) { return static_cast<int>(Api::metal) + 1; }
constexpr int value_count(timing::Detail /*any*/) { return static_cast<int>(timing::Detail::launches) + 1; }

}  // namespace strop::remote
