#include "cli/progress.hpp"

#include <unistd.h>

#include <iostream>

#include "base/text.hpp"

namespace strop::cli {

Progress::Progress(const std::string& activity) : activity_(visible(activity)) {
  if (isatty(STDERR_FILENO) != 0) std::cerr << activity_ << "...";
}

void Progress::show(const std::string& state) const {
  if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" << activity_ << ": " << state;
}

Progress::~Progress() {
  if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K";
}

}  // namespace strop::cli
