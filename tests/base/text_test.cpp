#include "base/text.hpp"

#include <gtest/gtest.h>

namespace strop {
namespace {

TEST(Text, WhatATerminalWouldObeyIsSpelledOut) {
  EXPECT_EQ(visible("a\n\tb\x1b[0m\x7f"), R"(a\n\tb\x1b[0m\x7f)");
  EXPECT_EQ(visible_lines("a\n\tb\r"), "a\n\tb\\x0d");
  EXPECT_EQ(visible("\xc2\x9b \xe2\x80\xa8"), R"(\u009b \u2028)");
  EXPECT_EQ(visible("\xff \xe2\x80 \xc0\x80 \xed\xa0\x80"), R"(\xff \xe2\x80 \xc0\x80 \xed\xa0\x80)");
  EXPECT_EQ(visible("卷积 é 😀"), "卷积 é 😀");
}

TEST(Text, IsTrimmedAndLowered) {
  EXPECT_EQ(trimmed(" \ta b\r\n"), "a b");
  EXPECT_EQ(trimmed("{}", "}{"), "");
  EXPECT_EQ(lower_case("NVIDIA É@[Z"), "nvidia É@[z");
}

}  // namespace
}  // namespace strop
