#pragma once

#include <optional>
#include <vector>

#include "generate/gpu/attention_tiling.hpp"

namespace strop::generate::gpu {

/// An element or vector of one head's matrix, of an operand that may broadcast.
Value load_of_head(const Source& source, const Coordinates& head, const Index& row, const Index& column,
                   int lanes);

/// A tile of rows of the queries, the transposed keys or the values, as one work-group reads it. Beyond the
/// last row, values are 0 and the others repeat it.
///
/// A staged tile goes through registers to shared memory, so that the next can be on its way while this one
/// is in use. One that is not staged is read where it lies.
class AttentionOperand {
 public:
  enum class Role : uint8_t { queries, keys, values };

  /// Where the work-group and the item are.
  struct Place {
    Coordinates head;
    Index first_vector;  ///< of the values' columns
    Index item;
  };

  AttentionOperand(Builder& b, const Callbacks& io, Role role, const AttentionSizes& sizes,
                   const AttentionTiling& tiling, Place place);

  /// Starts to load the tile from row `first` on, if `is_wanted`. That row must then exist.
  void fetch(const Index& first, const kernel::Condition& is_wanted) const;
  /// Makes that the current tile, from the next barrier on.
  void advance(const Index& first);
  /// Both count from the current tile's corner.
  [[nodiscard]] Value at(const Index& row, const Index& vector) const;

 private:
  [[nodiscard]] Value load(const Index& row, const Index& vector) const;
  [[nodiscard]] Value padded(const Index& row, Value value) const;
  [[nodiscard]] Coordinates row_and_vector(const Step& step) const;
  [[nodiscard]] Index staged_at(const Index& row, const Index& vector) const;

  Builder& b_;
  const Source& source_;
  Role role_;
  Place place_;
  int lanes_;
  Index rows_;     // of the operand
  Index vectors_;  // in each of those
  int64_t height_;
  Index width_;  // of the tile, in vectors
  Index first_;
  std::optional<Buffer> staged_;
  std::vector<Step> copies_;
  std::vector<kernel::Register> fetched_;
};

}  // namespace strop::generate::gpu
