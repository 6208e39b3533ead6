#include "io/labels.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <set>

#include "base/text.hpp"

namespace strop::io {
namespace {

struct NumberedLine {
  uint16_t number = 0;
  std::string_view label;
};

// "7 cock", "7: cock", "7,cock", or a Python dict's "7: 'cock',".
std::optional<NumberedLine> numbered(std::string_view line) {
  NumberedLine found;
  line = trimmed(line, " \t{}");
  const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), found.number);
  std::string_view rest = line.substr(static_cast<size_t>(end - line.data()));
  const bool has_mark = rest.find_first_of(":,;") == 0 || rest.starts_with(". ");
  if (error != std::errc() || (!has_mark && rest.find_first_of(" \t") != 0)) return std::nullopt;
  found.label = rest = trimmed(rest.substr(1));
  if (rest.ends_with(',')) rest.remove_suffix(1);
  if (rest.size() >= 2 && rest.find_first_of("'\"") == 0 && rest.back() == rest.front())
    found.label = rest.substr(1, rest.size() - 2);
  return found;
}

// Numbers are indices only if they count from 0, or from 1 without a gap, and the labels differ without them.
// "1 star" to "5 stars" are labels as they stand.
std::optional<std::vector<std::string>> by_their_numbers(const std::vector<std::string>& lines) {
  std::map<size_t, std::string_view> places;
  std::set<std::string_view> distinct;
  for (const std::string& line : lines) {
    if (trimmed(line, " \t{}").empty()) continue;
    const std::optional<NumberedLine> found = numbered(line);
    if (!found || !places.emplace(found->number, found->label).second) return std::nullopt;
    distinct.insert(found->label);
  }
  if (2 * distinct.size() <= places.size()) return std::nullopt;
  const size_t first = places.begin()->first;
  const size_t last = places.rbegin()->first;
  if (first != 0 && last != places.size()) return std::nullopt;
  std::vector<std::string> labels(last + 1 - first);
  for (const auto& [number, label] : places) labels[number - first] = label;
  return labels;
}

}  // namespace

std::vector<std::string> parse_labels(const Bytes& contents, const std::string& file) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::string_view text = contents.text();
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  if (text.find('\0') != std::string_view::npos) {
    refuse(Fault::input, "{} is not UTF-8 text. Expected one label on each line", file);
  }
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  if (text.empty()) refuse(Fault::input, "{} is empty. Expected one label on each line", file);
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<std::string> labels;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(line_end, start), text.size());
    const std::string_view line = text.substr(start, end - start);
    labels.emplace_back(line.substr(0, line.find_last_not_of(" \t\r") + 1));
    start = end + 1;
  }
  return by_their_numbers(labels).value_or(labels);
}

}  // namespace strop::io
