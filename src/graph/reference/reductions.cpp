// The operations that combine many elements into each of the result's.
#include "base/arithmetic.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph::reference {
namespace {

// Calls `action(wide)` with the result's elements, which begin as the reduction's identity.
template <class Action>
Tensor accumulate(const Call& call, Reduction reduction, Action action) {
  const DType dtype = call.node.type.dtype;
  const double identity = identity_of(reduction, dtype);
  Tensor result = Tensor::zeros(dtype, call.extents);
  const auto fill = [&]<class Wide>(Wide start) {
    std::vector<Wide> values(static_cast<size_t>(element_count(call.extents)), start);
    const auto is_empty = [](const Tensor& input) { return input.bytes.size() == 0; };
    if (std::ranges::none_of(call.inputs, is_empty)) action(values.data());
    write_elements(result, 0, values);
  };
  if (is_float(dtype)) {
    fill(identity);
  } else {
    fill(to_word(identity, dtype));
  }
  return result;
}

// Where one tap meets a row of the input: `count` results from `to` read it from `from`, at the last stride.
struct Run {
  int64_t from;
  int64_t to;
  int64_t count;
};

// How a window passes over one channel.
struct Sweep {
  int64_t input_size = 0;
  int64_t result_size = 0;
  int64_t stride = 1;
  std::vector<std::vector<Run>> taps;
};

Sweep sweep_of(const Window& window, const Call& call) {
  const Extents input(call.inputs[0].extents.begin() + 2, call.inputs[0].extents.end());
  const Extents result(call.extents.begin() + 2, call.extents.end());
  const Extents input_strides = strides_of(input);
  const Extents result_strides = strides_of(result);
  Sweep sweep{element_count(input), element_count(result), window.back().stride, {}};
  Extents sizes;
  Extents steps;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    sizes.push_back(window[axis].size);
    steps.push_back(window[axis].stride * input_strides[axis]);
  }
  Extents tap(window.size());
  for (bool more = true; more; more = advance(tap, sizes)) {
    // The box of results for which this tap is inside the input.
    Run corner{0, 0, 0};
    Extents counts;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const WindowAxis& along = window[axis];
      const int64_t offset = tap[axis] * along.dilation - value_of(along.padding, call.bindings);
      const int64_t begin = std::max<int64_t>(strop::ceil_divide(-offset, along.stride), 0);
      const int64_t end = std::min(strop::ceil_divide(input[axis] - offset, along.stride), result[axis]);
      counts.push_back(std::max<int64_t>(end - begin, 0));
      corner.from += (begin * along.stride + offset) * input_strides[axis];
      corner.to += begin * result_strides[axis];
    }
    std::vector<Run>& runs = sweep.taps.emplace_back();
    Extents row(window.size() - 1);
    for (bool rows = element_count(counts) > 0; rows; rows = advance(row, counts)) {
      runs.push_back({corner.from + dot(row, steps), corner.to + dot(row, result_strides), counts.back()});
    }
  }
  return sweep;
}

template <class Wide>
void convolve_channel(const Sweep& sweep, const Wide* input, const Wide* weights, Wide* result) {
  for (const std::vector<Run>& runs : sweep.taps) {
    const Wide weight = *weights++;
    for (const auto& [from, to, count] : runs) {
      for (int64_t i = 0; i < count; ++i) result[to + i] += weight * input[from + i * sweep.stride];
    }
  }
}

}  // namespace

Tensor compute(const Reduce& reduce, const Call& call) {
  const Tensor& input = call.inputs.at(0);
  return accumulate(call, reduce.reduction, [&]<class Wide>(Wide* result) {
    const Extents strides = strides_of(call.extents);
    Extents at(strides.size());
    for (Wide value : widen<Wide>(input)) {
      Wide& total = result[dot(at, strides)];
      total = combine(reduce.reduction, total, value, input.dtype);
      advance(at, input.extents);
    }
  });
}

Tensor compute(const WindowReduce& pool, const Call& call) {
  return accumulate(call, pool.reduction, [&]<class Wide>(Wide* result) {
    const std::vector<Wide> input = widen<Wide>(call.inputs[0]);
    const Sweep sweep = sweep_of(pool.window, call);
    for (int64_t channel = 0; channel < call.extents[0] * call.extents[1]; ++channel) {
      const Wide* plane = input.data() + channel * sweep.input_size;
      Wide* totals = result + channel * sweep.result_size;
      for (const std::vector<Run>& runs : sweep.taps) {
        for (const auto& [from, to, count] : runs) {
          for (int64_t i = 0; i < count; ++i) {
            totals[to + i] =
                combine(pool.reduction, totals[to + i], plane[from + i * sweep.stride], call.node.type.dtype);
          }
        }
      }
    }
  });
}

Tensor compute(const MatMul& /*matmul*/, const Call& call) {
  return accumulate(call, Reduction::sum, [&]<class Wide>(Wide* result) {
    const std::vector<Wide> left = widen<Wide>(call.inputs.at(0));
    const std::vector<Wide> right = widen<Wide>(call.inputs.at(1));
    const Extents left_strides = strides_of(call.inputs[0].extents);
    const Extents right_strides = strides_of(call.inputs[1].extents);
    const int64_t rows = call.extents.end()[-2];
    const int64_t columns = call.extents.back();
    const int64_t depth = call.inputs[0].extents.back();
    Extents batch(call.extents.size() - 2);
    for (bool more = true; more; more = advance(batch, call.extents)) {
      const Wide* a = left.data() + dot(batch, left_strides);
      const Wide* b = right.data() + dot(batch, right_strides);
      for (int64_t row = 0; row < rows; ++row, result += columns) {
        for (int64_t k = 0; k < depth; ++k) {
          const Wide factor = a[row * depth + k];
          for (int64_t column = 0; column < columns; ++column)
            result[column] += factor * b[k * columns + column];
        }
      }
    }
  });
}

Tensor compute(const Convolution& convolution, const Call& call) {
  return accumulate(call, Reduction::sum, [&]<class Wide>(Wide* result) {
    const std::vector<Wide> input = widen<Wide>(call.inputs.at(0));
    const std::vector<Wide> weights = widen<Wide>(call.inputs.at(1));
    const Sweep sweep = sweep_of(convolution.window, call);
    const int64_t filters = call.extents[1];
    const int64_t depth = call.inputs[1].extents[1];
    for (int64_t image = 0; image < call.extents[0]; ++image) {
      for (int64_t filter = 0; filter < filters; ++filter, result += sweep.result_size) {
        const int64_t group = image * convolution.groups + filter / (filters / convolution.groups);
        for (int64_t channel = 0; channel < depth; ++channel) {
          convolve_channel(sweep, input.data() + (group * depth + channel) * sweep.input_size,
                           weights.data() + (filter * depth + channel) * std::ssize(sweep.taps), result);
        }
      }
    }
  });
}

}  // namespace strop::graph::reference
