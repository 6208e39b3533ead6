#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "artifact/artifact.hpp"
#include "generate/generate.hpp"

namespace strop::compile {

/// Segments that are given their places now and their contents later, in one block in the order of asking.
class Segments {
 public:
  explicit Segments(std::vector<Bytes>& segments) : segments_(segments), first_(segments.size()) {}

  /// Bodies have their own nodes for the weights that they share, so the same bytes get the same segment.
  artifact::Argument add(const Bytes& constant);
  /// `constants` must last until the segment is filled.
  artifact::Argument add(const generate::PackedConstants& constants);

  void allocate();
  [[nodiscard]] size_t count() const { return pending_.size(); }
  void fill(size_t which) const { pending_[which].fill(segments_[first_ + which]); }

 private:
  struct Pending {
    size_t offset;
    size_t bytes;
    std::function<void(const Bytes&)> fill;
  };

  artifact::Argument add(int64_t bytes, std::function<void(const Bytes&)> fill);

  std::vector<Bytes>& segments_;
  size_t first_;
  std::vector<Pending> pending_;
  int64_t size_ = 0;
  std::map<std::pair<const std::byte*, size_t>, artifact::Argument> constants_;
};

}  // namespace strop::compile
