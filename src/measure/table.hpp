#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace strop::measure {

struct Table {
  std::vector<std::vector<std::string>> rows;  ///< they may differ in length
  std::vector<size_t> right_aligned;           ///< the columns that hold numbers
};

/// Aligned columns, with a newline after each row.
std::string to_string(const Table& table);

/// At least three significant digits: "0.0412 ms", "12.3 ms", "1830 ms".
std::string show_ms(double ms);
/// In powers of 1000: "512 B", "46.8 MB".
std::string show_bytes(int64_t bytes);
/// The first few names, and how many more there are.
std::string show_nodes(const std::vector<std::string>& nodes);

}  // namespace strop::measure
