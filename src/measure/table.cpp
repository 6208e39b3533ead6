#include "measure/table.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/format.hpp"

namespace strop::measure {

std::string to_string(const Table& table) {
  std::vector<size_t> widths;
  for (const auto& row : table.rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const auto& row : table.rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const bool right = std::ranges::count(table.right_aligned, column) > 0;
      line += format(right ? "{:>{}}  " : "{:<{}}  ", row[column], widths[column]);
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string show_ms(double ms) {
  const int decimals = ms > 0 ? std::clamp(2 - static_cast<int>(std::floor(std::log10(ms))), 0, 6) : 0;
  return format("{:.{}f} ms", ms, decimals);
}

std::string show_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return format("{:.1f} MB", amount / 1e6);
  if (amount >= 1e3) return format("{:.1f} kB", amount / 1e3);
  return format("{} B", bytes);
}

std::string show_nodes(const std::vector<std::string>& nodes) {
  constexpr size_t most = 4;
  if (nodes.size() <= most) return join(nodes, ", ");
  return format("{} and {} more", join(std::span(nodes).first(most - 1), ", "), nodes.size() - (most - 1));
}

}  // namespace strop::measure
