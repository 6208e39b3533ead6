// A sparse tensor is a tree. Some axes are split into blocks, and the blocks' own axes follow the others.
// Each level of the tree walks one of all those axes, either wholly or at the positions that it lists.
#include "import/tflite/sparse.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "import/file_limits.hpp"

namespace strop::import::tflite {
namespace {

struct Level {
  int64_t size = 0;
  int64_t stride = 0;  // in the dense tensor
  bool is_whole = true;
  /// The children of the level's node `i` are at `positions[starts[i]]` and on, up to `starts[i + 1]`.
  std::vector<int64_t> starts;
  std::vector<int64_t> positions;
};

void require_sparse(bool holds, std::string_view what) {
  if (!holds) refuse(Fault::model, "{}. The file is damaged", what);
}

std::vector<int64_t> sparse_list(schema::SparseIndexVector type, const void* table) {
  using enum schema::SparseIndexVector;
  if (table == nullptr) return {};
  switch (type) {
    case Int32Vector: return list_of<int64_t>(static_cast<const schema::Int32Vector*>(table)->values());
    case Uint16Vector: return list_of<int64_t>(static_cast<const schema::Uint16Vector*>(table)->values());
    case Uint8Vector: return list_of<int64_t>(static_cast<const schema::Uint8Vector*>(table)->values());
    default: return {};
  }
}

std::vector<Level> levels_of(const schema::SparsityParameters& sparsity, const Extents& extents) {
  const std::vector<int64_t> order = integers_of(sparsity.traversal_order());
  const std::vector<int64_t> blocked = integers_of(sparsity.block_map());
  const size_t rank = extents.size();
  std::vector<int64_t> all(rank + blocked.size());
  std::iota(all.begin(), all.end(), 0);
  require_sparse(blocked.size() <= rank && std::ranges::is_permutation(order, all) &&
                     count_of(sparsity.dim_metadata()) == order.size(),
                 "its levels do not match its axes");

  std::vector<Level> axes(order.size());
  for (size_t level = 0; level < order.size(); ++level) {
    const schema::DimensionMetadata& stored = *sparsity.dim_metadata()->Get(static_cast<uint32_t>(level));
    axes[static_cast<size_t>(order[level])] = {
        stored.dense_size(), 0, stored.format() == schema::DimensionType::DENSE,
        sparse_list(stored.array_segments_type(), stored.array_segments()),
        sparse_list(stored.array_indices_type(), stored.array_indices())};
  }
  int64_t stride = 1;
  for (size_t axis = rank; axis-- > 0; stride *= extents[axis]) {
    axes[axis].size = extents[axis];
    axes[axis].stride = stride;
  }
  for (size_t next = rank; const int64_t axis : blocked) {
    require_sparse(axis >= 0 && std::cmp_less(axis, rank), "it has blocks along an axis that it lacks");
    Level& outer = axes[static_cast<size_t>(axis)];
    Level& inner = axes[next++];
    require_sparse(inner.size > 0 && outer.size % inner.size == 0, "its blocks do not divide its shape");
    inner.stride = outer.stride;
    outer.stride *= inner.size;
    outer.size /= inner.size;
  }
  std::vector<Level> levels;
  for (const int64_t axis : order) levels.push_back(std::move(axes[static_cast<size_t>(axis)]));
  return levels;
}

// `node` counts the level's nodes in order. Below the last level, they are the values.
void spread_values(std::span<const Level> levels, int64_t node, int64_t place, const Bytes& values,
                   const graph::Tensor& dense) {
  if (levels.empty()) {
    const int64_t width = size_of(dense.dtype);
    require_sparse(node < static_cast<int64_t>(values.size()) / width, "it has fewer values than places");
    std::memcpy(dense.bytes.writable() + place * width, values.data() + node * width,
                static_cast<size_t>(width));
    return;
  }
  const Level& level = levels.front();
  if (level.is_whole) {
    for (int64_t at = 0; at < level.size; ++at)
      spread_values(levels.subspan(1), node * level.size + at, place + at * level.stride, values, dense);
    return;
  }
  require_sparse(node + 1 < std::ssize(level.starts), "it lists too few rows");
  const int64_t first = level.starts.begin()[node];
  const int64_t end = level.starts.begin()[node + 1];
  require_sparse(first >= 0 && first <= end && end <= std::ssize(level.positions),
                 "a row lies outside its list");
  for (int64_t child = first; child < end; ++child) {
    const int64_t at = level.positions.begin()[child];
    require_sparse(at >= 0 && at < level.size, "a position lies outside its shape");
    spread_values(levels.subspan(1), child, place + at * level.stride, values, dense);
  }
}

}  // namespace

graph::Tensor densified(const schema::SparsityParameters& sparsity, DType dtype, const Extents& extents,
                        const Bytes& values) {
  check_densified(largest_byte_count({dtype, to_shape(extents)}));
  const std::vector<Level> levels = levels_of(sparsity, extents);
  graph::Tensor dense = graph::Tensor::zeros(dtype, extents);
  spread_values(levels, 0, 0, values, dense);
  return dense;
}

}  // namespace strop::import::tflite
