// Two rewrites that spare a convolution arithmetic.
#include <algorithm>
#include <span>
#include <vector>

#include "graph/elements.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/views.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph {
namespace {

// Consecutive filters, and along each axis of the window the first tap that is not 0 in all of them.
struct FilterRun {
  int64_t first = 0;
  int64_t count = 0;
  Extents skipped;
};

std::vector<FilterRun> runs_of_filters(const Tensor& filters) {
  const Extents window(filters.extents.begin() + 2, filters.extents.end());
  std::vector<double> filter(static_cast<size_t>(element_count(filters.extents) / filters.extents[0]));
  std::vector<FilterRun> runs;
  for (int64_t which = 0; which < filters.extents[0]; ++which) {
    read_elements(filters, static_cast<size_t>(which) * filter.size(), std::span(filter));
    Extents skipped = window;
    Extents tap(window.size());
    for (const double weight : filter) {
      for (size_t i = 0; weight != 0 && i < tap.size(); ++i) skipped[i] = std::min(skipped[i], tap[i]);
      reference::advance(tap, window);
    }
    if (runs.empty() || (skipped != runs.back().skipped && skipped != window))
      runs.push_back({which, 0, skipped == window ? Extents(window.size()) : skipped});
    ++runs.back().count;
  }
  return runs;
}

ValueId add_filter_run(Rewriter& rewriter, Node product, const FilterRun& run) {
  const Tensor& all = std::get<Constant>(rewriter.graph()[product.inputs[1]].operation).tensor;
  const Extents strides = reference::strides_of(all.extents);
  Extents extents = all.extents;
  extents[0] = run.count;
  int64_t first = run.first * strides[0];
  for (size_t i = 0; WindowAxis& axis : std::get<Convolution>(product.operation).window) {
    extents[i + 2] = axis.size -= run.skipped[i];
    axis.padding += -run.skipped[i] * axis.dilation;
    first += run.skipped[i] * strides[i + 2];
    ++i;
  }
  product.inputs[1] = rewriter.add_constant(reference::copy_strided(all, extents, first, strides));
  product.type.shape[1] = run.count;
  return rewriter.add(std::move(product));
}

}  // namespace

Graph pool_before_products(const Graph& graph) {
  const std::vector<int> uses = use_counts(graph);
  const auto commutes = [&](const Node& node) {
    const auto* pool = node.as<WindowReduce>();
    if (pool == nullptr || pool->reduction != Reduction::sum || node.type.dtype != DType::f32) return false;
    const Node& product = graph[node.inputs[0]];
    const auto* convolution = product.as<Convolution>();
    if (convolution == nullptr || uses[node.inputs[0]] != 1) return false;
    const Shape& before = graph[product.inputs[0]].type.shape;
    return std::ranges::all_of(convolution->window,
                               [](const WindowAxis& axis) { return axis == WindowAxis{}; }) &&
           std::equal(before.begin() + 2, before.end(), product.type.shape.begin() + 2) &&
           std::ranges::any_of(pool->window, [](const WindowAxis& axis) { return axis.stride > 1; });
  };
  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    if (!commutes(graph[value])) {
      rewriter.keep(value);
      continue;
    }
    Node pool = rewriter.translated(value);
    Node product = rewriter.graph()[pool.inputs[0]];
    product.type = pool.type;
    pool.inputs[0] = product.inputs[0];
    pool.type.shape[1] = rewriter.graph()[pool.inputs[0]].type.shape[1];
    product.inputs[0] = rewriter.add(std::move(pool));
    rewriter.replace(value, rewriter.add(std::move(product)));
  }
  return rewriter.finish();
}

// A transposed convolution is imported as one convolution for all the phases of its stride, whose results are
// then interleaved. Where the stride does not divide the window, some phases begin with taps that are 0:
// seven of sixteen for 3×3 with a stride of 2. Those phases become convolutions of their own.
Graph split_phases(const Graph& graph) {
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  const auto runs_of = [&](ValueId value) -> std::vector<FilterRun> {
    const Node& node = graph[value];
    const auto* convolution = node.as<Convolution>();
    if (convolution == nullptr || convolution->groups != 1 || users[value].size() != 1) return {};
    const auto* interleave = graph[users[value][0]].as<Reindex>();
    const auto* filters = graph[node.inputs[1]].as<Constant>();
    if (interleave == nullptr || interleave->destination || filters == nullptr ||
        !is_float(filters->tensor.dtype) || filters->tensor.bytes.size() == 0)
      return {};
    std::vector<FilterRun> runs = runs_of_filters(filters->tensor);
    const auto pays = [&](const FilterRun& run) {
      for (size_t i = 0; const WindowAxis& axis : convolution->window) {
        if (!always_at_most(run.skipped[i++] * axis.dilation, axis.padding)) return false;
      }
      return run.count >= widest_vector;
    };
    return std::ranges::all_of(runs, pays) ? runs : std::vector<FilterRun>{};
  };
  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const std::vector<FilterRun> runs = runs_of(value);
    if (runs.size() < 2) {
      rewriter.keep(value);
      continue;
    }
    Node concat{Concat{1}, {}, graph[value].type, {}};
    for (const FilterRun& run : runs)
      concat.inputs.push_back(add_filter_run(rewriter, rewriter.translated(value), run));
    rewriter.replace(value, rewriter.add(std::move(concat)));
  }
  return rewriter.finish();
}

}  // namespace strop::graph
