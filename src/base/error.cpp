#include "base/error.hpp"

namespace strop {

void bug(std::string_view what, std::source_location where) {
  std::string_view file = where.file_name();
  file.remove_prefix(file.find_last_of('/') + 1);
  throw InternalError(format("{} ({}:{})", what, file, where.line()));
}

}  // namespace strop
