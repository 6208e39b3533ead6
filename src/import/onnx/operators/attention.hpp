#pragma once

#include <limits>
#include <optional>
#include <string_view>

#include "graph/decomposition.hpp"
#include "import/onnx/operators/operands.hpp"

// What ONNX's attention and ONNX Runtime's share.
namespace strop::import::onnx {

inline constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Each is [batch, heads, positions, width].
struct Heads {
  ValueId queries = 0;
  ValueId keys = 0;
  ValueId values = 0;
  Index past;  ///< how many of the keys came from a cache
  Shape scores;
};

/// From [batch, positions, heads × width], and back.
ValueId split_heads(Node& node, ValueId value, int64_t heads, std::string_view role);
ValueId merge_heads(Node& node, ValueId value);
/// Makes the sizes agree, and puts the cached keys and values in front of the new ones.
Heads join_heads(Node& node, ValueId queries, ValueId keys, ValueId values, std::optional<ValueId> past_keys,
                 std::optional<ValueId> past_values);
/// Each query's position among the keys, plus `shift`.
ValueId query_positions(Node& node, const Heads& heads, const Index& shift);
/// One integer for each member of the batch, as i64 that broadcast to the scores.
ValueId per_batch(Node& node, const Heads& heads, ValueId numbers, std::string_view role);

/// Collects what happens to a score between the product and the softmax, as one expression over operands that
/// broadcast to the scores. Limits are a row of positions and a column of bounds, so that no causal mask is
/// stored.
class Scoring {
 public:
  Scoring(Node& node, const Heads& heads, DType dtype)
      : node_(node), heads_(heads), dtype_(dtype), score_(product()) {}

  void scale(std::optional<double> factor) {
    const Scalar width = graph::size_value(node_.shape(heads_.queries)[3], dtype_);
    score_ = factor ? score_ * *factor
                    : score_ * (graph::literal(1, dtype_) / graph::apply(ScalarOp::sqrt, {width}));
  }

  void cap(double limit) { score_ = graph::apply(ScalarOp::tanh, {score_ / limit}) * limit; }

  /// Booleans say which keys are seen, and numbers are added.
  void mask(ValueId mask) {
    if (node_.dtype(mask) == DType::boolean) {
      keep_where(operand_for(mask));
      return;
    }
    const Scalar term = operand_for(node_.cast(mask, dtype_));
    score_ = score_ + term;
    bias_ = bias_ + term;
  }

  /// `bound` is the first position that is hidden, or with `is_start` the first that is seen.
  void limit(ValueId bound, bool is_start = false) {
    const Index& count = heads_.scores[3];
    const DType dtype = position_type(count);
    const Scalar position =
        operand_for(node_.builder().cast(node_.builder().positions(heads_.scores, 3), dtype));
    const Scalar clamped = operand_for(node_.builder().map({bound}, [&](const Scalars& x) {
      return graph::cast(min(max(x[0], graph::literal(0, DType::i64)), graph::size_value(count, DType::i64)),
                         dtype);
    }));
    keep_where(is_start ? !less(position, clamped) : less(position, clamped));
  }

  /// Gives zeros, not NaN, for a query that sees no key. It comes after the masks and limits.
  void guard_empty_rows() {
    graph::Builder& builder = node_.builder();
    const ValueId bias = builder.map(masks_, [&](Scalars x) {
      x.insert(x.begin(), product());
      return substitute(bias_, x);
    });
    const ValueId is_empty =
        builder.map({builder.reduce(bias, graph::Reduction::max, {3})},
                    [&](const Scalars& x) { return equal(x[0], graph::literal(hidden_score, dtype_)); });
    weight_ = select(operand_for(is_empty), graph::literal(0, dtype_), product());
  }

  ValueId result() {
    Values inputs{node_.cast(heads_.queries, dtype_), keys(), for_each_query_head(heads_.values)};
    inputs.insert(inputs.end(), masks_.begin(), masks_.end());
    return as_queries(decompose(node_.builder(), graph::Attention{score_, weight_}, inputs));
  }

  /// The whole matrix as it stands, and below after the softmax, for a model that asks for it.
  ValueId scores() { return as_queries(wide_scores()); }

  ValueId weights() {
    const ValueId plain = decompose(node_.builder(), graph::Softmax{3}, {wide_scores()});
    return as_queries(weight_ ? evaluated(*weight_, plain) : plain);
  }

 private:
  [[nodiscard]] Scalar product() const { return graph::operand(0, dtype_); }

  Scalar operand_for(ValueId value) {
    masks_.push_back(broadcastable(node_, value, heads_.scores));
    return graph::operand(static_cast<int>(masks_.size()), node_.dtype(value));
  }

  void keep_where(const Scalar& is_seen) {
    score_ = select(is_seen, score_, graph::literal(hidden_score, dtype_));
    bias_ = select(is_seen, bias_, graph::literal(hidden_score, dtype_));
  }

  ValueId for_each_query_head(ValueId value) {
    return repeat_to(node_, node_.cast(value, dtype_), 1, heads_.scores[1]);
  }

  ValueId keys() { return node_.builder().move_axis(for_each_query_head(heads_.keys), 3, 2); }
  ValueId as_queries(ValueId value) { return node_.cast(value, node_.dtype(heads_.queries)); }

  ValueId evaluated(const Scalar& body, ValueId first) {
    Values inputs{first};
    inputs.insert(inputs.end(), masks_.begin(), masks_.end());
    return node_.builder().map(inputs, [&](const Scalars& /*x*/) { return body; });
  }

  ValueId wide_scores() {
    const ValueId queries = node_.cast(heads_.queries, dtype_);
    return evaluated(score_, node_.builder().matmul(queries, keys()));
  }

  Node& node_;
  const Heads& heads_;
  DType dtype_;
  Values masks_;
  Scalar score_;
  Scalar bias_ = graph::literal(0, dtype_);  ///< what the masks and limits make of a score of 0
  std::optional<Scalar> weight_;
};

}  // namespace strop::import::onnx
