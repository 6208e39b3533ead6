#include "base/text.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/format.hpp"

namespace strop {
namespace {

bool steers_lines(char32_t code) {
  return (code >= 0x80 && code < 0xa0) || code == 0x61c || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

std::string spelled_out(std::string_view text, bool keeps_layout) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view before = text;
    const std::optional<char32_t> code = take_character(text);
    if (code == U'\n' || code == U'\t') {
      shown += keeps_layout ? before.substr(0, 1) : code == U'\n' ? "\\n" : "\\t";
    } else if (!code || *code < 0x20 || *code == 0x7f) {
      shown += format("\\x{:02x}", static_cast<unsigned char>(before[0]) + 0U);
    } else if (steers_lines(*code)) {
      shown += format("\\u{:04x}", static_cast<uint32_t>(*code));
    } else {
      shown += before.substr(0, before.size() - text.size());
    }
  }
  return shown;
}

}  // namespace

std::optional<char32_t> take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  text.remove_prefix(1);
  const auto length = static_cast<unsigned>(std::countl_one(lead));
  if (length == 0) return lead;
  if (length == 1 || length > 4 || text.size() < length - 1) return std::nullopt;
  uint32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(0, length - 1)) {
    if (std::countl_one(static_cast<unsigned char>(byte)) != 1) return std::nullopt;
    code = code << 6U | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  const uint32_t least = length == 2 ? 0x80 : 1U << (5 * length - 4);
  if (code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return std::nullopt;
  text.remove_prefix(length - 1);
  return code;
}

std::string visible(std::string_view text) { return spelled_out(text, false); }

std::string visible_lines(std::string_view text) { return spelled_out(text, true); }

std::string_view trimmed(std::string_view text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
  return text.substr(0, text.find_last_not_of(letters) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace strop
