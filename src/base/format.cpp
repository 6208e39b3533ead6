#define FMT_HEADER_ONLY
#include "base/format.hpp"

#include <fmt/format.h>

namespace strop::detail {

std::string format_arguments(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace strop::detail
