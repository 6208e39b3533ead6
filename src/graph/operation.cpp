#include "graph/operation.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "base/overloaded.hpp"

namespace strop::graph {
namespace {

// The extremes of 64-bit integers round up to a power of two, which saturates back to them.
double extreme_of(DType dtype, bool highest) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return highest ? infinity : -infinity;
  const int bits = dtype == DType::boolean ? 1 : 8 * static_cast<int>(size_of(dtype));
  if (!is_signed_integer(dtype)) return highest ? std::ldexp(1.0, bits) - 1 : 0;
  return highest ? std::ldexp(1.0, bits - 1) - 1 : -std::ldexp(1.0, bits - 1);
}

std::string window_text(const Window& window) {
  std::vector<std::string> axes;
  for (const WindowAxis& axis : window) {
    std::string text = format("{}", axis.size);
    if (axis.stride != 1) text += format(" stride {}", axis.stride);
    if (axis.dilation != 1) text += format(" dilation {}", axis.dilation);
    if (axis.padding != 0) text += format(" padding {}", axis.padding);
    axes.push_back(std::move(text));
  }
  return join(axes, ", ");
}

std::string lookup_text(const Lookup& lookup) {
  std::vector<std::string> coordinates;
  for (const Index& coordinate : lookup.fixed) coordinates.push_back(to_string(coordinate));
  for (size_t i = 0; i < lookup.axes.size(); ++i) coordinates[lookup.axes[i]] = format("index {}", i);
  return join(coordinates, ", ");
}

std::string attributes_of(const Operation& operation) {
  return std::visit(
      Overloaded{
          [](const Iota& iota) { return to_string(iota.value); },
          [](const Map& map) { return to_string(map.body); },
          [](const Reindex& reindex) {
            return join(reindex.source, ", ") + (reindex.fill ? format("; fill {}", *reindex.fill) : "");
          },
          [](const Concat& concat) { return format("axis {}", concat.axis); },
          [](const Reduce& reduce) {
            return strop::format("{}; axes {}", combiner_of(reduce.reduction), join(reduce.axes, ", "));
          },
          [](const WindowReduce& pool) {
            return strop::format("{}; {}", combiner_of(pool.reduction), window_text(pool.window));
          },
          [](const Gather& gather) { return lookup_text(gather.lookup); },
          [](const Scatter& scatter) {
            return lookup_text(scatter.lookup) +
                   (scatter.reduction ? strop::format("; {}", combiner_of(*scatter.reduction)) : "");
          },
          [](const Scan& scan) {
            return strop::format("{}; axis {}", combiner_of(scan.reduction), scan.axis);
          },
          [](const Sort& sort) { return std::string(sort.descending ? "descending" : ""); },
          [](const Softmax& softmax) {
            return format("axis {}{}", softmax.axis, softmax.logarithm ? "; logarithm" : "");
          },
          [](const Normalize& norm) {
            return strop::format("axes {}; epsilon {}{}", join(norm.axes, ", "), norm.epsilon,
                                 norm.centred ? "" : "; not centred");
          },
          [](const Attention& attention) {
            return to_string(attention.score) +
                   (attention.weight ? "; then " + to_string(*attention.weight) : "");
          },
          [](const BindSize& bind) { return to_string(bind.symbol); },
          [](const Require& require) { return format("{} >= 0", require.slack); },
          [](const If& choice) { return format("{} >= 1", choice.condition); },
          [](const Loop& loop) {
            return strop::format("{}; while {} >= 1", join(loop.start, ", "), loop.condition);
          },
          [](const Result& result) { return format("{}", result.position); },
          [](const auto& /*has none worth showing*/) { return std::string(); },
          [](const Convolution& convolution) {
            return window_text(convolution.window) +
                   (convolution.groups == 1 ? "" : format("; groups {}", convolution.groups));
          },
      },
      operation);
}

}  // namespace

double identity_of(Reduction reduction, DType dtype) {
  if (reduction == Reduction::product) return 1;
  return reduction == Reduction::sum ? 0 : extreme_of(dtype, reduction == Reduction::min);
}

ScalarOp combiner_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return ScalarOp::add;
    case Reduction::min: return ScalarOp::min;
    case Reduction::max: return ScalarOp::max;
    case Reduction::product: return ScalarOp::multiply;
  }
  bug("unknown reduction");
}

std::vector<const Graph*> bodies_of(const Operation& operation) {
  if (const auto* choice = std::get_if<If>(&operation))
    return {choice->then_body.get(), choice->else_body.get()};
  if (const auto* loop = std::get_if<Loop>(&operation)) return {loop->body.get()};
  return {};
}

std::string name_of(const Operation& operation) {
  constexpr std::array names{"input",       "constant", "iota",     "map",     "reindex",   "concat",
                             "gather",      "scatter",  "reduce",   "scan",    "pool",      "matmul",
                             "convolution", "sort",     "suppress", "softmax", "normalize", "attention",
                             "compact",     "size",     "require",  "if",      "loop",      "result"};
  static_assert(names.size() == std::variant_size_v<Operation>);
  return names.at(operation.index());
}

std::string to_string(const Operation& operation) {
  const std::string attributes = attributes_of(operation);
  return attributes.empty() ? name_of(operation) : strop::format("{}[{}]", name_of(operation), attributes);
}

std::string to_string(const SizeAssignment& assignment) {
  return strop::format("{} = {}", assignment.symbol, assignment.value);
}

}  // namespace strop::graph
