// Fourier transforms, windows and the mel scale. A short transform is one matrix product. A long one is split
// into two shorter ones (Cooley and Tukey) or, where its length has no known factor, becomes a convolution
// (Bluestein). Angles are reduced in integers, so they are as exact at the end of a signal as at its start.
#include <algorithm>
#include <bit>
#include <numbers>

#include "import/onnx/operators.hpp"
#include "import/onnx/operators/operands.hpp"

namespace strop::import::onnx {
namespace {

using graph::literal;
using graph::size_value;

constexpr int64_t longest_product = 512;

// Of [..., samples, parts], with one part or two. Samples that are missing count as zeros.
struct Transform {
  Index length;
  int64_t direction = -1;  // the sign of the exponent
  Index bins = length;     // only the first ones are wanted
  int64_t parts = 2;       // with 1, only the real part is
};

ValueId transformed(Node& node, ValueId signal, const Transform& transform);

Shape with_last(Shape shape, size_t replaced, const Shape& last) {
  shape.resize(shape.size() - replaced);
  return joined(shape, last);
}

// The cosine of `quarters(at)` steps, of which 4 × `length` make a turn.
ValueId cosines(Node& node, const Shape& shape, const Index& length, DType dtype,
                const std::function<Index(const Coordinates&)>& quarters) {
  graph::Builder& builder = node.builder();
  const Index turn = 4 * max(length, 1);
  // As a sine, it is exactly 0 at a quarter turn.
  const ValueId steps =
      builder.iota({turn}, [&](const Coordinates& at) { return length - min(at[0], turn - at[0]); });
  const ValueId table = node.map({steps}, [&](const Scalars& x) {
    const Scalar angle = cast(x[0], DType::f64) * (2 * std::numbers::pi) / size_value(turn, DType::f64);
    return cast(graph::apply(ScalarOp::sin, {angle}), dtype);
  });
  return builder.take(table, builder.iota(shape, [&](const Coordinates& at) { return quarters(at) % turn; }),
                      0);
}

// Cut off or filled with zeros to `samples` of `parts` each.
ValueId fitted(Node& node, ValueId signal, const Index& samples, const Index& parts) {
  const Shape shape = node.shape(signal);
  const bool grows = !always_at_most(samples, shape.end()[-2]) || !always_at_most(parts, shape.back());
  return node.builder().reindex(
      signal, with_last(shape, 2, {samples, parts}), [](const Coordinates& at) { return at; },
      grows ? std::optional(0.0) : std::nullopt);
}

// The complex product. The factor's axes are the signal's last ones.
ValueId times(Node& node, ValueId signal, ValueId factor) {
  const auto part = [&](ValueId value, const std::function<Index(const Index&)>& which) {
    return node.builder().reindex(value, with_last(node.shape(value), 1, {2}), [&](Coordinates at) {
      at.back() = which(at.back());
      return at;
    });
  };
  const auto real = [](const Index&) { return Index(0); };
  if (node.shape(signal).back() == 1) return combine(node, ScalarOp::multiply, signal, factor);
  const ValueId crossed =
      node.map({part(factor, [](const Index&) { return Index(1); }), node.builder().positions({2}, 0)},
               [](const Scalars& x) { return x[0] * (cast(x[1], x[0].dtype) * 2 - 1); });
  return node.map(
      {signal, part(factor, real), part(signal, [](const Index& own) { return 1 - own; }), crossed},
      [](const Scalars& x) { return x[0] * x[1] + x[2] * x[3]; });
}

ValueId by_product(Node& node, ValueId signal, const Transform& transform) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(signal);
  const Index& samples = shape.end()[-2];
  // Going from the real part to the imaginary one, or back, is a quarter turn.
  const ValueId matrix =
      cosines(node, {samples, shape.back(), transform.bins, transform.parts}, transform.length,
              node.dtype(signal), [&](const Coordinates& at) {
                return 4 * transform.direction * at[0] * at[2] + (at[1] - at[3]) * transform.length;
              });
  const Index depth = samples * shape.back();
  const ValueId product = builder.matmul(builder.reshape(signal, with_last(shape, 2, {depth})),
                                         builder.reshape(matrix, {depth, transform.bins * transform.parts}));
  return builder.reshape(product, with_last(shape, 2, {transform.bins, transform.parts}));
}

ValueId by_factors(Node& node, ValueId signal, const Transform& transform, int64_t first) {
  graph::Builder& builder = node.builder();
  const Shape shape = node.shape(signal);
  const size_t axis = shape.size() - 2;
  const Index second = transform.length / first;
  const auto swapped = [&](ValueId value) { return builder.move_axis(value, axis, axis + 1); };

  const ValueId square = builder.reshape(fitted(node, signal, transform.length, shape.back()),
                                         with_last(shape, 2, {first, second, shape.back()}));
  const ValueId twiddles =
      cosines(node, {second, first, 2}, transform.length, node.dtype(signal), [&](const Coordinates& at) {
        return 4 * transform.direction * at[0] * at[1] - at[2] * transform.length;
      });
  const ValueId columns =
      times(node, transformed(node, swapped(square), {first, transform.direction}), twiddles);
  const Index bins = ceil_divide(transform.bins, first);
  const ValueId rows =
      transformed(node, swapped(columns), {second, transform.direction, bins, transform.parts});
  return fitted(node, builder.reshape(swapped(rows), with_last(shape, 2, {bins * first, transform.parts})),
                transform.bins, transform.parts);
}

// 2nk is n² + k² − (k − n)², so the transform is a convolution between two multiplications by a chirp.
ValueId by_convolution(Node& node, ValueId signal, const Transform& transform) {
  const Index& length = transform.length;
  const auto room = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>((2 * length).bounds().max)));
  const auto chirp = [&](const Index& count, int64_t direction) {
    return cosines(node, {count, 2}, length, node.dtype(signal), [&](const Coordinates& at) {
      const Index distance = min(at[0], room - at[0]);
      return 2 * direction * distance * distance - at[1] * length;
    });
  };
  const ValueId spectrum = transformed(
      node, times(node, signal, chirp(node.shape(signal).end()[-2], transform.direction)), {room});
  const ValueId response =
      transformed(node, node.builder().reshape(chirp(room, -transform.direction), {1, room, 2}), {room});
  const ValueId scaled =
      node.map({response}, [&](const Scalars& x) { return x[0] / static_cast<double>(room); });
  const ValueId convolved = transformed(node, times(node, spectrum, scaled), {room, 1, room / 2});
  return fitted(
      node,
      times(node, fitted(node, convolved, transform.bins, 2), chirp(transform.bins, transform.direction)),
      transform.bins, transform.parts);
}

// The signal has 3 or more axes.
ValueId transformed(Node& node, ValueId signal, const Transform& transform) {
  const Shape shape = node.shape(signal);
  const Index& length = transform.length;
  signal = fitted(node, signal, min(shape.end()[-2], length), shape.back());
  if (always_at_most(length, longest_product)) return by_product(node, signal, transform);
  int64_t factor = 1;
  for (int64_t trial = 2; length.is_constant() && trial * trial <= length.value(); ++trial) {
    if (length.value() % trial == 0) factor = trial;
  }
  return factor > 1 ? by_factors(node, signal, transform, factor) : by_convolution(node, signal, transform);
}

Index length_input(Node& node, size_t position, std::string_view role) {
  const Index size = node.single_size(position, role);
  node.builder().require(size, {{format("'{}' cannot be ", role), ""}}, {size});
  return max(size, 0);
}

Index positive(Node& node, const Index& size, std::string_view what) {
  // The square of a length must not overflow.
  constexpr int64_t longest = int64_t{1} << 27U;
  node.builder().require(min(size - 1, longest - size),
                         {{format("{} must be from 1 to {}, but is ", what, longest), ""}}, {size});
  return clamp(size, 1, longest);
}

// In f32 or f64.
ValueId signal_input(Node& node, size_t least_rank) {
  const ValueId signal = node.input(0);
  const Shape shape = node.shape(signal);
  if (shape.size() < least_rank || (shape.back() != 1 && shape.back() != 2) ||
      !is_float(node.dtype(signal))) {
    refuse(Fault::model, "expected floats on {} or more axes, of which the last is 1 or 2, but found {}",
           least_rank, node.builder().type(signal));
  }
  return widened(node, signal);
}

// Each bin of a one-sided spectrum also stands for its mirror image, unless it is its own.
ValueId with_mirror_images(Node& node, ValueId spectrum, const Index& length) {
  const Index bins = min(node.shape(spectrum).end()[-2], length / 2 + 1);
  const ValueId counts = node.builder().iota(
      {bins, 1}, [&](const Coordinates& at) { return 1 + clamp(min(at[0], length - 2 * at[0]), 0, 1); });
  return node.map({fitted(node, spectrum, bins, node.shape(spectrum).back()), counts},
                  [](const Scalars& x) { return x[0] * cast(x[1], x[0].dtype); });
}

Values dft(Node& node) {
  graph::Builder& builder = node.builder();
  ValueId signal = signal_input(node, 2);
  const Shape shape = node.shape(signal);
  const Integers named = node.opset() < 20 ? Integers{node.integer("axis").value_or(1)}
                                           : node.constant_integers(2, "axis").value_or(Integers{-2});
  if (named.size() != 1) refuse(Fault::model, "'axis' must be one number, but is {}", named.size());
  const size_t axis = axis_in(named[0], shape.size());
  if (axis + 1 == shape.size())
    refuse(Fault::model, "the last axis holds the parts of a number, and is no signal");
  const bool is_inverse = node.flag("inverse");
  const bool is_onesided = node.flag("onesided");
  if (is_onesided && !is_inverse && shape.back() == 2)
    refuse(Fault::model, "a one-sided transform needs a real signal, but the shape is {}", shape);
  const bool gives_real = is_inverse && is_onesided;
  const Index natural = gives_real ? 2 * (shape[axis] - 1) : shape[axis];
  const Index length = positive(node, node.optional_input(1) ? length_input(node, 1, "dft_length") : natural,
                                "the transform's length");

  signal = builder.move_axis(signal, axis, shape.size() - 2);
  signal = builder.reshape(signal, joined({1}, node.shape(signal)));
  if (gives_real) signal = with_mirror_images(node, signal, length);
  ValueId result = transformed(node, signal,
                               {length, is_inverse ? 1 : -1,
                                is_onesided && !is_inverse ? length / 2 + 1 : length, gives_real ? 1 : 2});
  if (is_inverse)
    result = node.map({result}, [&](const Scalars& x) { return x[0] / size_value(length, x[0].dtype); });
  const Shape full = node.shape(result);
  result = builder.move_axis(builder.reshape(result, {full.begin() + 1, full.end()}), shape.size() - 2, axis);
  return {node.cast(result, node.dtype(node.input(0)))};
}

Values stft(Node& node) {
  graph::Builder& builder = node.builder();
  const ValueId signal = signal_input(node, 3);
  const Shape shape = shape_of_rank(node, signal, 3, "signal");
  const Index step = positive(node, length_input(node, 1, "frame_step"), "'frame_step'");
  const std::optional<ValueId> window = node.optional_input(2);
  Index length = window ? element_count(node.shape(*window)) : shape[1];
  if (node.optional_input(3)) length = length_input(node, 3, "frame_length");
  length = positive(node, length, "a frame's length");
  builder.require(shape[1] - length, {{"a signal of ", " samples is shorter than a frame of ", ""}},
                  {shape[1], length});

  ValueId frames =
      builder.reindex(signal, {shape[0], max(shape[1] - length, 0) / step + 1, length, shape[2]},
                      [&](const Coordinates& at) { return Coordinates{at[0], at[1] * step + at[2], at[3]}; });
  if (window) {
    const ValueId weights = builder.with_shape(*window, {length}, "the lengths of the window and of a frame");
    frames = node.map({frames, builder.reshape(weights, {length, 1})},
                      [](const Scalars& x) { return x[0] * cast(x[1], x[0].dtype); });
  }
  const bool is_onesided = node.flag("onesided", true);
  return {node.cast(transformed(node, frames, {length, -1, is_onesided ? length / 2 + 1 : length}),
                    node.dtype(node.input(0)))};
}

DType output_dtype(Node& node) {
  return dtype_of(node.integer("output_datatype").value_or(1), "its output_datatype");
}

// The sum of each coefficient times the cosine of that many turns over the window.
Values cosine_window(Node& node, const std::vector<double>& coefficients) {
  const Index size = length_input(node, 0, "size");
  const Index period = node.flag("periodic", true) ? size : size - 1;
  const DType dtype = output_dtype(node);
  return {node.map({node.builder().positions({size}, 0)}, [&](const Scalars& x) {
    const Scalar angle = cast(x[0], DType::f64) * (2 * std::numbers::pi) / size_value(period, DType::f64);
    Scalar sum = literal(coefficients[0], DType::f64);
    for (size_t turns = 1; turns < coefficients.size(); ++turns)
      sum = sum + graph::apply(ScalarOp::cos, {angle * static_cast<double>(turns)}) * coefficients[turns];
    return cast(sum, dtype);
  })};
}

Values hann_window(Node& node) { return cosine_window(node, {0.5, -0.5}); }
Values blackman_window(Node& node) { return cosine_window(node, {0.42, -0.5, 0.08}); }

Values hamming_window(Node& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.real("alpha").value_or(0.54F), -node.real("beta").value_or(0.46F)});
}

// Band `i` is a triangle that rises from edge `i` to 1 at the next edge, and falls to the one after that.
Values mel_weight_matrix(Node& node) {
  graph::Builder& builder = node.builder();
  const Index bands = length_input(node, 0, "num_mel_bins");
  const Index length = length_input(node, 1, "dft_length");
  const DType dtype = output_dtype(node);
  const auto number = [&](size_t input) {
    return builder.reshape(node.cast(node.input(input), DType::f64), {});
  };
  const ValueId edges =
      node.map({builder.positions({bands + 2}, 0), number(2), number(3), number(4)}, [&](const Scalars& x) {
        // The mel scale is this logarithm, but for a factor that cancels.
        constexpr double knee_hertz = 700;
        const Scalar low = graph::apply(ScalarOp::log1p, {x[2] / knee_hertz});
        const Scalar high = graph::apply(ScalarOp::log1p, {x[3] / knee_hertz});
        const Scalar mel = low + cast(x[0], DType::f64) * (high - low) / size_value(bands + 2, DType::f64);
        const Scalar hertz = graph::apply(ScalarOp::expm1, {mel}) * knee_hertz;
        return graph::apply(ScalarOp::floor, {hertz * size_value(length + 1, DType::f64) / x[1]});
      });
  const auto edge = [&](int64_t first) { return builder.slice(edges, 0, {first, bands}); };
  const ValueId bins = node.cast(builder.positions({length / 2 + 1, bands}, 0), DType::f64);
  return {node.map({bins, edge(0), edge(1), edge(2)}, [&](const Scalars& x) {
    const Scalar foot = select(less(x[0], x[2]), x[1], x[3]);
    const Scalar slope = max((x[0] - foot) / (x[2] - foot), literal(0, DType::f64));
    const Scalar is_beside = equal(foot, x[2]);
    return cast(
        select(equal(x[0], x[2]), literal(1, DType::f64), select(is_beside, literal(0, DType::f64), slope)),
        dtype);
  })};
}

}  // namespace

std::vector<Operator> signal_operators() {
  return {
      {"BlackmanWindow", blackman_window},    {"DFT", dft, "`axis` must be constant."},
      {"HammingWindow", hamming_window},      {"HannWindow", hann_window},
      {"MelWeightMatrix", mel_weight_matrix}, {"STFT", stft},
  };
}

}  // namespace strop::import::onnx
