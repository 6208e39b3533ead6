#pragma once

#include "generate/gpu/warp_tiling.hpp"

namespace strop::generate::gpu {

/// A tile of one head's queries, transposed keys or values, for tensor cores.
struct HeadRows {
  const Source& source;
  bool is_transposed = false;
  Coordinates head;
  Index first_row;  ///< which must exist
  Index first_column;
  int64_t height = 0;
  int64_t width = 0;
};

/// The whole group puts it into shared memory as words, with 0 beyond the operand's ends. If it `may_start`
/// asynchronous copies, it does so where the operand is stored as it is needed.
void stage_rows(Builder& b, const WarpTiling& tiling, const HeadRows& rows, const Index& item,
                const kernel::Place& to, bool may_start);

}  // namespace strop::generate::gpu
