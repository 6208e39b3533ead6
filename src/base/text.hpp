// Names come from files, and may hold anything.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace strop {

/// Removes one character of UTF-8 from the front of `text`, which is not empty. Where there is none, it
/// removes one byte and gives nothing.
std::optional<char32_t> take_character(std::string_view& text);

/// Spells out what a terminal would obey rather than show: control characters as `\n` or `\x1b`, those that
/// reorder or break a line as `\u202e`, and bytes that are not UTF-8 as `\xff`.
std::string visible(std::string_view text);
/// The same, but with line ends and tabs left as they are.
std::string visible_lines(std::string_view text);

/// Without any of `letters` at either end.
std::string_view trimmed(std::string_view text, std::string_view letters = " \t\r\n");
/// Only A to Z change, whatever the application's locale.
std::string lower_case(std::string_view text);

}  // namespace strop
