// A convolution sums over its channels, so they may come in any order if its filters do too. Each channel
// that it reads is traced back through concats, splits and shuffles to the value that computed it, and it
// then reads them as they lie there: as a few runs. The channels that a shuffle only passes on are never
// moved.
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/passes/views.hpp"

namespace strop::graph {
namespace {

// Each is copied by code of its own. Splitting in halves leaves as many as the count of channels has bits.
constexpr size_t most_channel_runs = 16;
// Tracing takes stack for each step and memory for each channel. A value beyond these counts as a source.
constexpr int longest_trace = 256;
constexpr int64_t most_traced_channels = 1 << 16;

struct ChannelRun {
  ValueId source = 0;
  int64_t start = 0;
  int64_t count = 1;
};

struct Traced {
  std::vector<ChannelRun> channels;  // one for each
  bool is_shuffled = false;
};

struct Unshuffled {
  ValueId value = 0;          // of the new graph
  std::vector<size_t> order;  // which of the old channels each of its own is
};

Tensor with_channels_in(const Tensor& tensor, size_t axis, const std::vector<size_t>& order) {
  Tensor result = Tensor::zeros(tensor.dtype, tensor.extents);
  auto run = static_cast<size_t>(size_of(tensor.dtype));
  for (const int64_t extent : std::span(tensor.extents).subspan(axis + 1)) run *= static_cast<size_t>(extent);
  for (size_t first = 0; first < tensor.bytes.size(); first += run * order.size()) {
    for (size_t i = 0; i < order.size(); ++i)
      std::memcpy(result.bytes.writable() + first + i * run, tensor.bytes.data() + first + order[i] * run,
                  run);
  }
  return result;
}

Node slice_of_channels(const Graph& graph, ValueId value, int64_t start, int64_t count) {
  TensorType type = graph[value].type;
  type.shape[1] = count;
  Coordinates source = axis_variables(type.shape);
  source[1] += start;
  return {Reindex{std::move(source)}, {value}, std::move(type), {}};
}

class ShuffleFolder {
 public:
  explicit ShuffleFolder(const Graph& graph) : graph_(graph), uses_(use_counts(graph)), rewriter_(graph) {}

  Graph run() {
    for (ValueId value = 0; value < graph_.nodes.size(); ++value) {
      if (!fold_into(value)) rewriter_.keep(value);
    }
    return remove_dead_values(rewriter_.finish());
  }

 private:
  [[nodiscard]] bool has_constant_filters(const Node& node, const Index& groups) const {
    const auto* convolution = node.as<Convolution>();
    return convolution != nullptr && groups == convolution->groups && graph_[node.inputs[1]].is<Constant>();
  }

  // The operand of a node that treats each of its channels apart, with nothing else but constants.
  [[nodiscard]] std::optional<ValueId> channelwise_operand(const Node& node) const {
    if (!node.is<Map, WindowReduce>() && !has_constant_filters(node, node.type.shape[1])) return std::nullopt;
    std::vector<ValueId> computed = node.inputs;
    std::erase_if(computed, [&](ValueId input) { return graph_[input].is<Constant>(); });
    if (computed.size() != 1 || graph_[computed[0]].type.shape[1] != node.type.shape[1]) return std::nullopt;
    return computed[0];
  }

  // The value has a constant number of channels.
  const Traced& trace(ValueId value, int steps_left = longest_trace) {
    if (const auto found = traced_.find(value); found != traced_.end()) return found->second;
    const Node& node = graph_[value];
    const auto is_countable = [&](ValueId input) { return graph_[input].type.shape[1].is_constant(); };
    const auto* concat = node.as<Concat>();
    Traced traced;
    if (steps_left > 0 && concat != nullptr && concat->axis == 1 &&
        std::ranges::all_of(node.inputs, is_countable)) {
      for (const ValueId input : node.inputs) {
        const Traced& part = trace(input, steps_left - 1);
        traced.channels.insert(traced.channels.end(), part.channels.begin(), part.channels.end());
        traced.is_shuffled = traced.is_shuffled || part.is_shuffled;
      }
    } else if (steps_left > 0 && moves_only_along(graph_, node, 1) &&
               graph_[node.inputs[0]].type.shape[1].value() <= most_traced_channels) {
      const Traced& whole = trace(node.inputs[0], steps_left - 1);
      const Index& source = std::get<Reindex>(node.operation).source[1];
      for (int64_t channel = 0; channel < node.type.shape[1].value(); ++channel) {
        const int64_t from = evaluate(source, [&](const Index::Atom&) { return channel; });
        traced.channels.push_back(whole.channels.at(static_cast<size_t>(from)));
      }
      traced.is_shuffled = whole.is_shuffled || !(source - axis_variables(node.type.shape)[1]).is_constant();
    } else {
      for (int64_t channel = 0; channel < node.type.shape[1].value(); ++channel)
        traced.channels.push_back({value, channel});
    }
    return traced_[value] = std::move(traced);
  }

  ValueId add_run(const ChannelRun& run) {
    const ValueId source = rewriter_.moved(run.source);
    if (graph_[run.source].type.shape[1] == run.count) return source;
    return rewriter_.add(slice_of_channels(rewriter_.graph(), source, run.start, run.count));
  }

  // Where the first run ends its source, the others are put after all of that, which is then not copied.
  ValueId add_runs(const Node& shuffled, std::vector<ChannelRun> runs) {
    if (runs.size() == 1) return add_run(runs[0]);
    const Node& first = graph_[runs[0].source];
    const bool is_extended = first.type.shape[1] == runs[0].start + runs[0].count && !is_given(first) &&
                             extended_.insert(runs[0].source).second;
    const int64_t skipped = is_extended ? runs[0].start : 0;
    runs[0].start -= skipped;
    runs[0].count += skipped;
    Node concat{Concat{1}, {}, shuffled.type, shuffled.sources};
    concat.type.shape[1] += skipped;
    for (const ChannelRun& run : runs) concat.inputs.push_back(add_run(run));
    const ValueId joined = rewriter_.add(std::move(concat));
    if (skipped == 0) return joined;
    return rewriter_.add(
        slice_of_channels(rewriter_.graph(), joined, skipped, shuffled.type.shape[1].value()));
  }

  const std::optional<Unshuffled>& unshuffled(ValueId value) {
    const auto [found, is_new] = unshuffled_.try_emplace(value);
    if (!is_new || !trace(value).is_shuffled) return found->second;
    const std::vector<ChannelRun>& channels = trace(value).channels;
    std::vector<size_t> order(channels.size());
    std::iota(order.begin(), order.end(), 0);
    // The latest source first.
    std::ranges::stable_sort(order, {}, [&](size_t i) {
      return std::pair{graph_.nodes.size() - channels[i].source, channels[i].start};
    });
    std::vector<ChannelRun> runs;
    for (const size_t i : order) {
      if (!runs.empty() && runs.back().source == channels[i].source &&
          runs.back().start + runs.back().count == channels[i].start) {
        ++runs.back().count;
      } else {
        runs.push_back(channels[i]);
      }
    }
    if (runs.size() <= most_channel_runs) found->second = {add_runs(graph_[value], runs), std::move(order)};
    return found->second;
  }

  // The same node for a first operand whose channels are in another order. Its constants have them on `axis`.
  ValueId add_reordered(ValueId old, ValueId operand, const std::vector<size_t>& order, size_t axis) {
    Node node = rewriter_.translated(old);
    for (ValueId& input : node.inputs) {
      Node source = rewriter_.graph()[input];
      if (auto* constant = std::get_if<Constant>(&source.operation); constant == nullptr) {
        input = operand;
      } else if (constant->tensor.extents[axis] != 1) {
        constant->tensor = with_channels_in(constant->tensor, axis, order);
        input = rewriter_.add(std::move(source));
      }
    }
    return rewriter_.add(std::move(node));
  }

  bool fold_into(ValueId value) {
    const Node& node = graph_[value];
    if (!has_constant_filters(node, 1)) return false;
    ValueId root = node.inputs[0];
    if (!graph_[root].type.shape[1].is_constant() || largest_byte_count(graph_[root].type) == 0) return false;
    std::vector<ValueId> between;
    while (uses_[root] == 1) {
      const std::optional<ValueId> operand = channelwise_operand(graph_[root]);
      if (!operand) break;
      between.insert(between.begin(), root);
      root = *operand;
    }
    if (!graph_[root].is<Concat, Reindex>()) return false;
    const std::optional<Unshuffled>& plain = unshuffled(root);
    if (!plain) return false;
    ValueId operand = plain->value;
    for (const ValueId step : between)
      operand = add_reordered(step, operand, plain->order, graph_[step].is<Convolution>() ? 0 : 1);
    rewriter_.replace(value, add_reordered(value, operand, plain->order, 1));
    return true;
  }

  const Graph& graph_;
  std::vector<int> uses_;
  Rewriter rewriter_;
  std::map<ValueId, Traced> traced_;
  std::map<ValueId, std::optional<Unshuffled>> unshuffled_;
  std::set<ValueId> extended_;
};

}  // namespace

Graph fold_channel_shuffles(const Graph& graph) { return ShuffleFolder(graph).run(); }

}  // namespace strop::graph
