#pragma once

#include <string>

namespace strop::cli {

/// A line on a terminal's standard error, for as long as this lives.
class Progress {
 public:
  explicit Progress(const std::string& activity);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(const std::string& state) const;

 private:
  std::string activity_;
};

}  // namespace strop::cli
