#pragma once

#include "verify/reference.hpp"
#include "verify/report.hpp"

namespace strop::verify {

/// The element of `found` that is furthest from the reference's, for its tolerance. It is not empty.
/// `declared` is the type that the source model gives it.
Element worst_element(const graph::Tensor& found, DType declared, Reference& reference);

}  // namespace strop::verify
