#pragma once

#include <functional>

#include "generate/cpu/block_product.hpp"

// The right operand of a product, where it is no constant and has to be laid out as panels during the run.
namespace strop::generate::cpu {

struct RightMatrix {
  Shape depth;  ///< the rows run over these, the last fastest
  Index columns;
  /// Its vectors are then loaded along the last axis of the depth, and transposed in registers.
  bool lies_by_columns = false;
  std::function<Value(const Coordinates& k, const Index& column, int lanes)> load;
};

/// Whether the rows of a batch of matrices, and not the columns, are its innermost axis.
bool lies_by_columns(const Operand& matrices);

/// Copies `panels`, at most `most_panels` of them, into the scratch where `is_stale` holds. The lanes past
/// the last column hold anything.
RightPanels stage_panels(Builder& b, const RightMatrix& matrix, int vectors, int lanes, const Range& panels,
                         int64_t most_panels, const kernel::Condition& is_stale);

}  // namespace strop::generate::cpu
