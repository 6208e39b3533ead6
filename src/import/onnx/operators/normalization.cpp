// The normalisations, and ONNX Runtime's fusions of them with the sums that come before.
#include "graph/decomposition.hpp"
#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

using graph::Normalize;

constexpr float usual_epsilon = 1e-5F;
constexpr float fused_epsilon = 1e-12F;

Scalar deviation(const Scalar& variance, double epsilon) {
  return graph::apply(ScalarOp::sqrt, {variance + epsilon});
}

struct Moments {
  ValueId mean = 0;
  ValueId variance = 0;  ///< the mean square, if the normalisation is not centred
};

Moments moments_of(Node& node, ValueId input, const Axes& axes, bool centred = true) {
  const ValueId mean = graph::mean(node.builder(), input, axes);
  const ValueId offsets = centred ? combine(node, ScalarOp::subtract, input, mean) : input;
  return {mean, graph::mean(node.builder(), square(node, offsets), axes)};
}

// The mean and the inverse of the deviation, which operators give for training.
Values statistics(Node& node, ValueId input, const Normalize& normalize, DType dtype) {
  const Moments moments = moments_of(node, input, normalize.axes, normalize.centred);
  const ValueId inverse = node.map({moments.variance}, [&](const Scalars& x) {
    return graph::literal(1, x[0].dtype) / deviation(x[0], normalize.epsilon);
  });
  return {node.cast(moments.mean, dtype), node.cast(inverse, dtype)};
}

// The result has the scale's type.
ValueId scale_and_shift(Node& node, ValueId input, ValueId scale, std::optional<ValueId> shift) {
  const Shape shape = node.shape(input);
  Values inputs{node.cast(input, node.dtype(scale)), broadcastable(node, scale, shape)};
  if (shift) inputs.push_back(broadcastable(node, *shift, shape));
  return node.map(inputs, [&](const Scalars& x) { return shift ? x[0] * x[1] + x[2] : x[0] * x[1]; });
}

DType stash_type(Node& node) { return dtype_of(node.integer("stash_type").value_or(1), "its stash_type"); }

// A stash type that is narrower than the working type would only lose precision.
ValueId stashed_input(Node& node) {
  const ValueId input = widened(node, node.input(0));
  return stash_type(node) == DType::f64 ? node.cast(input, DType::f64) : input;
}

template <bool centred>
Values layer_normalization(Node& node) {
  const ValueId input = stashed_input(node);
  const size_t rank = node.shape(input).size();
  const Normalize normalize{axes_between(axis_in(node.integer("axis").value_or(-1), rank), rank),
                            node.real("epsilon").value_or(usual_epsilon), centred};
  const ValueId result = scale_and_shift(node, decompose(node.builder(), normalize, {input}), node.input(1),
                                         centred ? node.optional_input(2) : std::nullopt);
  const Values saved = statistics(node, input, normalize, stash_type(node));
  return centred ? Values{result, saved[0], saved[1]} : Values{result, saved[1]};
}

// An input with one value for each position along axis 1 of `data`, shaped to broadcast to it.
ValueId per_channel(Node& node, size_t position, std::string_view role, ValueId data) {
  const Shape shape = node.shape(data);
  const Index channels = shape.size() > 1 ? shape[1] : 1;
  Shape spread(shape.size(), 1);
  if (shape.size() > 1) spread[1] = channels;
  return node.builder().reshape(shaped(node, node.input(position), {channels}, role), spread);
}

ValueId scale_and_shift_channels(Node& node, ValueId input) {
  const ValueId scale = per_channel(node, 1, "scale", input);
  return scale_and_shift(node, input, scale, per_channel(node, 2, "bias", input));
}

ValueId normalize_instances(Node& node, ValueId input) {
  const Normalize normalize{axes_between(2, shape_with_channels(node, input).size()),
                            node.real("epsilon").value_or(usual_epsilon)};
  return decompose(node.builder(), normalize, {input});
}

Values instance_normalization(Node& node) {
  return {scale_and_shift_channels(node, normalize_instances(node, widened(node, node.input(0))))};
}

Values group_normalization(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId input = stashed_input(node);
  const Shape shape = shape_with_channels(node, input);
  const ValueId groups =
      normalize_instances(node, split_axis(node, input, 1, count_attribute(node, "num_groups")));
  // Before opset 21, there is a scale and a bias for each group, not for each channel.
  if (node.opset() < 21) return {builder.reshape(scale_and_shift_channels(node, groups), shape)};
  return {scale_and_shift_channels(node, builder.reshape(groups, shape))};
}

Values batch_normalization(Node& node) {
  const double epsilon = node.real("epsilon").value_or(usual_epsilon);
  const double momentum = node.real("momentum").value_or(0.9F);
  const bool is_training = node.opset() >= 14 && node.flag("training_mode");
  const bool is_spatial = node.opset() >= 9 || node.flag("spatial", true);
  const ValueId input = widened(node, node.input(0));
  const auto parameter = [&](size_t position, std::string_view role) {
    if (is_spatial) return node.cast(per_channel(node, position, role, input), node.dtype(input));
    const Shape shape = shape_with_channels(node, input);
    return node.cast(shaped(node, node.input(position), {shape.begin() + 1, shape.end()}, role),
                     node.dtype(input));
  };

  const Moments given{parameter(3, "mean"), parameter(4, "var")};
  Axes others = axes_between(0, node.shape(input).size());
  std::erase(others, 1);
  const Moments used = is_training ? moments_of(node, input, others) : given;
  // As one line for each channel, it can be folded into the weights before it.
  const ValueId scale = node.map({parameter(1, "scale"), used.variance},
                                 [&](const Scalars& x) { return x[0] / deviation(x[1], epsilon); });
  const ValueId shift =
      node.map({parameter(2, "B"), used.mean, scale}, [](const Scalars& x) { return x[0] - x[1] * x[2]; });
  const ValueId result = node.cast(scale_and_shift(node, input, scale, shift), node.dtype(node.input(0)));
  if (!is_training) return {result};

  const auto running = [&](ValueId before, ValueId current) {
    const ValueId blend = node.map({before, current},
                                   [&](const Scalars& x) { return x[0] * momentum + x[1] * (1 - momentum); });
    return merge_axes_from(node, node.cast(blend, node.dtype(node.input(3))), 0);
  };
  return {result, running(given.mean, used.mean), running(given.variance, used.variance)};
}

Values mean_variance_normalization(Node& node) {
  const ValueId input = widened(node, node.input(0));
  const size_t rank = node.shape(input).size();
  Axes axes = axes_in(node.integers("axes").value_or(Integers{0, 2, 3}), rank);
  if (axes.empty()) axes = axes_between(0, rank);
  const double epsilon = node.real("epsilon").value_or(1e-9F);
  const Moments moments = moments_of(node, input, axes);
  const ValueId divisor = node.map(
      {moments.variance}, [&](const Scalars& x) { return graph::apply(ScalarOp::sqrt, x) + epsilon; });
  const ValueId result =
      node.map({input, moments.mean, divisor}, [](const Scalars& x) { return (x[0] - x[1]) / x[2]; });
  return {node.cast(result, node.dtype(node.input(0)))};
}

Normalize over_last_axis(Node& node, ValueId input, bool centred) {
  return {{axis_in(-1, node.shape(input).size())}, node.real("epsilon").value_or(fused_epsilon), centred};
}

template <bool centred>
Values skip_layer_normalization(Node& node) {
  ValueId sum = widened(node, node.input(0));
  for (const std::optional<ValueId> term :
       {std::optional(node.input(1)), node.optional_input(centred ? 4 : 3)}) {
    if (term)
      sum = combine(node, ScalarOp::add, sum, broadcastable(node, widened(node, *term), node.shape(sum)));
  }
  const Normalize normalize = over_last_axis(node, sum, centred);
  const ValueId result = scale_and_shift(node, decompose(node.builder(), normalize, {sum}), node.input(2),
                                         centred ? node.optional_input(3) : std::nullopt);
  const Values saved = statistics(node, sum, normalize, DType::f32);
  const ValueId mean = centred ? saved[0] : zeros(node, node.shape(saved[0]), DType::f32);
  return {result, mean, saved[1], node.cast(sum, node.dtype(node.input(0)))};
}

Values embed_layer_normalization(Node& node) {
  graph::Builder& builder = node.builder();
  node.ignore("mask_index_type");  // serves only shape inference
  const Shape tokens = shape_of_rank(node, node.input(0), 2, "input_ids");
  const Index width = shape_of_rank(node, node.input(2), 2, "word_embedding")[1];
  const auto look_up = [&](size_t position, std::string_view role, ValueId ids) {
    const ValueId table = node.input(position);
    const Index rows = shape_of_rank(node, table, 2, role)[0];
    return widened(
        node, builder.take(shaped(node, table, {rows, width}, role), broadcastable(node, ids, tokens), 0));
  };

  const ValueId positions = node.optional_input(8).value_or(builder.positions(tokens, 1));
  ValueId sum = look_up(2, "word_embedding", node.input(0));
  sum = combine(node, ScalarOp::add, sum, look_up(3, "position_embedding", positions));
  if (const std::optional<ValueId> segments = node.optional_input(1))
    sum = combine(node, ScalarOp::add, sum, look_up(4, "segment_embedding", *segments));
  const ValueId normal = decompose(builder, over_last_axis(node, sum, true), {sum});
  const ValueId result = scale_and_shift(node, normal, node.input(5), node.input(6));

  ValueId lengths = zeros(node, {tokens[0]}, DType::i32);
  if (const std::optional<ValueId> mask = node.optional_input(7)) {
    const ValueId is_word = builder.map({shaped(node, *mask, tokens, "mask")}, [](const Scalars& x) {
      return graph::cast(equal(x[0], graph::literal(1, x[0].dtype)), DType::i32);
    });
    lengths = builder.reshape(builder.reduce(is_word, graph::Reduction::sum, {1}), {tokens[0]});
  }
  return {result, lengths, node.cast(sum, node.dtype(result))};
}

}  // namespace

std::vector<Operator> normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization, "The outputs for training need opset 14."},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LayerNormalization", layer_normalization<true>},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", layer_normalization<false>},
      {"SimplifiedLayerNormalization", layer_normalization<false>},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization},
      {"com.microsoft.SkipLayerNormalization", skip_layer_normalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_normalization<false>},
  };
}

}  // namespace strop::import::onnx
