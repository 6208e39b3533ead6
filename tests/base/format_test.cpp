// `Index` comes first, so that its `to_string` is visible where `format` is defined.
#include "base/index.hpp"

#include <gtest/gtest.h>

#include "base/format.hpp"

namespace strop {
namespace {

TEST(Format, PrintsNumbersAsTheyAreBesideIndices) {
  EXPECT_EQ(format("{} {:.2f} {} {}", 0.5, 2.0, UINT64_MAX, Index::symbol("n", {1, 4}) * 2),
            "0.5 2.00 18446744073709551615 2*n");
}

}  // namespace
}  // namespace strop
