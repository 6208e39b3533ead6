#include "measure/table.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/format.hpp"
#include "base/text.hpp"

namespace strop::measure {

std::string to_string(const Table& table) {
  Table shown = table;
  for (auto& row : shown.rows) std::ranges::transform(row, row.begin(), visible);
  std::vector<size_t> widths;
  for (const auto& row : shown.rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const auto& row : shown.rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const bool right = std::ranges::count(shown.right_aligned, column) > 0;
      line += format(right ? "{:>{}}  " : "{:<{}}  ", row[column], widths[column]);
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string show_number(double number) {
  const int decimals =
      number > 0 ? std::clamp(2 - static_cast<int>(std::floor(std::log10(number))), 0, 6) : 0;
  return format("{:.{}f}", number, decimals);
}

std::string show_ms(double ms) { return show_number(ms) + " ms"; }

std::string show_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return format("{:.1f} MB", amount / 1e6);
  if (amount >= 1e3) return format("{:.1f} kB", amount / 1e3);
  return format("{} B", bytes);
}

std::string show_amount(double amount, std::string_view unit) {
  const auto thousands = std::clamp(static_cast<int>(std::log10(std::max(amount, 1.0)) / 3), 0, 5);
  constexpr std::array prefixes{"", "k", "M", "G", "T", "P"};
  return format("{} {}{}", show_number(amount / std::pow(1e3, thousands)),
                prefixes.at(static_cast<size_t>(thousands)), unit);
}

std::string show_count(double count, std::string_view thing) {
  return format("{:g} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string show_share(double fraction) {
  return fraction > 0 && fraction < 0.0005 ? "<0.1%"
                                           : format("{:.{}f}%", 100 * fraction, fraction < 0.0995 ? 1 : 0);
}

std::string show_nodes(const std::vector<std::string>& nodes) {
  constexpr size_t most = 4;
  if (nodes.size() <= most) return join(nodes, ", ");
  return format("{} and {} more", join(std::span(nodes).first(most - 1), ", "), nodes.size() - (most - 1));
}

}  // namespace strop::measure
