// The joined weights are a copy, which takes the place of the file's pages in memory. Merging saves only a
// fixed cost for each kernel, so large weights are not worth that copy, and stay apart.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <vector>

#include "graph/passes/for_processors.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

constexpr int64_t most_joined_bytes = 8 << 20;

// A product of f32 with a constant matrix, and then perhaps a bias.
struct Projection {
  ValueId product = 0;
  ValueId result = 0;
  const Tensor* weights = nullptr;
  bool is_transposed = false;  // the weights lie as columns by depth
  const Tensor* bias = nullptr;
};

class ProductMerger {
 public:
  explicit ProductMerger(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), uses_(use_counts(graph)), rewriter_(graph) {}

  Graph run() {
    std::map<ValueId, std::vector<Projection>> families = find_families();
    std::vector<bool> is_merged(graph_.nodes.size());
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      if (families.contains(value) && families[value].size() > 1) {
        merge(families[value]);
        for (const Projection& member : families[value])
          is_merged[member.product] = is_merged[member.result] = true;
      }
      if (!is_merged[value]) rewriter_.keep(value);
    }
    return merge_reindexing(rewriter_.finish());
  }

 private:
  // By their first members. No other product lies between a family's, so no result is made long before its
  // use.
  [[nodiscard]] std::map<ValueId, std::vector<Projection>> find_families() const {
    std::map<ValueId, std::vector<Projection>> families;
    std::vector<Projection>* open = nullptr;
    int64_t bytes = 0;
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      if (!graph_[value].is<MatMul, Attention>()) continue;
      const std::optional<Projection> next = projection_at(value);
      if (!next) {
        open = nullptr;
        continue;
      }
      const int64_t own_bytes = std::ssize(next->weights->bytes);
      if (open == nullptr || graph_[open->front().product].inputs[0] != graph_[value].inputs[0] ||
          open->front().is_transposed != next->is_transposed || bytes + own_bytes > most_joined_bytes) {
        open = &families[value];
        bytes = 0;
      }
      open->push_back(*next);
      bytes += own_bytes;
    }
    return families;
  }

  [[nodiscard]] const Tensor* f32_constant(ValueId value) const {
    const auto* constant = graph_[value].as<Constant>();
    return constant != nullptr && constant->tensor.dtype == DType::f32 ? &constant->tensor : nullptr;
  }

  // An activation or a residual after a product costs nothing in its stores, so such a product stays whole.
  // So does one that is stored straight into an output.
  [[nodiscard]] bool is_only_viewed(ValueId value) const {
    const auto is_internal = [&](ValueId of) { return uses_[of] == std::ssize(users_[of]); };
    return is_internal(value) && std::ranges::all_of(users_[value], [&](ValueId user) {
             return graph_[user].is<Reindex, Attention>() && is_internal(user);
           });
  }

  [[nodiscard]] std::optional<Projection> projection_at(ValueId value) const {
    const Node& node = graph_[value];
    const auto* product = node.as<MatMul>();
    if (product == nullptr || product->accumulator != DType::f32 || node.type.dtype != DType::f32)
      return std::nullopt;
    Projection found{value, value};

    ValueId right = node.inputs[1];
    const Shape& shape = graph_[right].type.shape;
    const Shape matrix(shape.end() - 2, shape.end());
    const Coordinates axes = axis_variables(shape);
    if (uses_[right] != 1 || element_count(shape) != element_count(matrix)) return std::nullopt;
    if (const auto* reindex = graph_[right].as<Reindex>()) {
      found.is_transposed = reindex->source != Coordinates{axes.end()[-2], axes.back()};
      if (found.is_transposed && reindex->source != Coordinates{axes.back(), axes.end()[-2]})
        return std::nullopt;
      right = graph_[right].inputs[0];
      if (graph_[right].type.shape != (found.is_transposed ? Shape{matrix[1], matrix[0]} : matrix))
        return std::nullopt;
    }
    found.weights = f32_constant(right);
    if (found.weights == nullptr || uses_[right] != 1 || found.weights->bytes.size() == 0)
      return std::nullopt;
    find_bias(found);
    return is_only_viewed(found.result) ? std::optional(found) : std::nullopt;
  }

  void find_bias(Projection& found) const {
    if (uses_[found.product] != 1 || users_[found.product].empty()) return;
    const Node& sum = graph_[users_[found.product][0]];
    const auto* map = sum.as<Map>();
    if (map == nullptr || map->body != added_operands() || sum.inputs.size() != 2 ||
        sum.type != graph_[found.product].type)
      return;
    const Tensor* bias = f32_constant(sum.inputs[sum.inputs[0] == found.product ? 1 : 0]);
    const int64_t columns = sum.type.shape.back().value();
    if (bias == nullptr || bias->extents.back() != columns || element_count(bias->extents) != columns) return;
    found.bias = bias;
    found.result = users_[found.product][0];
  }

  static Scalar added_operands() { return operand(0, DType::f32) + operand(1, DType::f32); }

  [[nodiscard]] int64_t columns_of(const Projection& member) const {
    return graph_[member.product].type.shape.back().value();
  }

  // Of `shape`, which has 1 along all but its last two axes.
  ValueId add_weights(const std::vector<Projection>& family, const Shape& shape) {
    const bool is_transposed = family[0].is_transposed;
    const int64_t depth = shape.end()[-2].value();
    const int64_t columns = shape.back().value();
    const Tensor joined =
        Tensor::zeros(DType::f32, is_transposed ? Extents{columns, depth} : Extents{depth, columns});
    const size_t lines = is_transposed ? 1 : static_cast<size_t>(depth);
    std::byte* start = joined.bytes.writable();
    for (const Projection& member : family) {
      const Bytes& part = member.weights->bytes;
      const size_t length = part.size() / lines;
      for (size_t line = 0; line < lines; ++line)
        std::memcpy(start + line * (joined.bytes.size() / lines), part.data() + line * length, length);
      start += length;
      part.release_pages();
    }
    const Coordinates axes = axis_variables(shape);
    Coordinates source(axes.end() - 2, axes.end());
    if (is_transposed) std::ranges::reverse(source);
    return rewriter_.add({Reindex{source}, {rewriter_.add_constant(joined)}, {DType::f32, shape}});
  }

  ValueId add_biases(const std::vector<Projection>& family, const Shape& result) {
    Extents extents(result.size(), 1);
    extents.back() = result.back().value();
    const Tensor joined = Tensor::zeros(DType::f32, extents);
    // Only this zero changes no sum.
    std::ranges::fill(joined.writable<float>(), -0.0F);
    float* start = joined.writable<float>().data();
    for (const Projection& member : family) {
      if (member.bias != nullptr) std::memcpy(start, member.bias->bytes.data(), member.bias->bytes.size());
      start += columns_of(member);
    }
    return rewriter_.add_constant(joined);
  }

  void merge(const std::vector<Projection>& family) {
    const Node& first = graph_[family[0].product];
    TensorType type = first.type;
    type.shape.back() = 0;
    for (const Projection& member : family) type.shape.back() += columns_of(member);
    Shape right = graph_[first.inputs[1]].type.shape;
    right.back() = type.shape.back();

    const ValueId product = rewriter_.add(
        {first.operation, {rewriter_.moved(first.inputs[0]), add_weights(family, right)}, type});
    const bool has_bias =
        std::ranges::any_of(family, [](const Projection& member) { return member.bias != nullptr; });
    const ValueId whole =
        has_bias ? rewriter_.add({Map{added_operands()}, {product, add_biases(family, type.shape)}, type})
                 : product;
    for (int64_t start = 0; const Projection& member : family) {
      const TensorType& own = graph_[member.result].type;
      Coordinates source = axis_variables(own.shape);
      source.back() += start;
      for (const ValueId part : {graph_[member.product].inputs[1], member.product})
        rewriter_.credit(product, graph_[part].sources);
      if (member.bias != nullptr) {
        for (const ValueId part : graph_[member.result].inputs) rewriter_.credit(whole, graph_[part].sources);
      }
      rewriter_.credit(whole, graph_[member.result].sources);
      rewriter_.replace(member.result, rewriter_.add({Reindex{source}, {whole}, own}));
      start += columns_of(member);
    }
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<int> uses_;
  Rewriter rewriter_;
};

}  // namespace

Graph merge_products(const Graph& graph) { return ProductMerger(graph).run(); }

}  // namespace strop::graph
