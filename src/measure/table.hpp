#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace strop::measure {

struct Table {
  std::vector<std::vector<std::string>> rows;  ///< they may differ in length
  std::vector<size_t> right_aligned;           ///< the columns that hold numbers
};

/// Aligned columns, with a newline after each row. Control characters are spelled out.
std::string to_string(const Table& table);

/// In place of what could not be read or measured.
inline constexpr const char* unavailable = "unavailable";

/// At least three significant digits: "0.0412", "12.3", "1830".
std::string show_number(double number);
std::string show_ms(double ms);
/// In powers of 1000: "512 B", "46.8 MB".
std::string show_bytes(int64_t bytes);
/// Likewise, of any unit: "83.2 GFLOP/s".
std::string show_amount(double amount, std::string_view unit);
/// "1 core", "1.5 processors".
std::string show_count(double count, std::string_view thing);
/// "0.4%", "62%".
std::string show_share(double fraction);
/// The first few names, and how many more there are.
std::string show_nodes(const std::vector<std::string>& nodes);

}  // namespace strop::measure
