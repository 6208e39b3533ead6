#include "import/onnx/prune.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <queue>
#include <set>
#include <unordered_map>
#include <utility>

#include "import/tensor_names.hpp"

namespace strop::import::onnx {
namespace {

// The outputs of a node with that name are the likeliest to be meant.
[[noreturn]] void refuse_unknown(const GraphProto& graph, const TensorNames& tensors,
                                 const std::string& name) {
  TensorNames of_node;
  for (const NodeProto& node : graph.nodes) {
    if (node.name == name) of_node.insert(node.outputs.begin(), node.outputs.end());
  }
  refuse_unknown_output(name, tensors, of_node);
}

// For each node that is needed, those that it reads.
using Awaits = std::vector<std::optional<std::vector<size_t>>>;

// Of the nodes that are needed: the file's order, except that each waits for those that it reads.
std::vector<NodeProto> in_dependency_order(std::vector<NodeProto> nodes, const Awaits& awaits) {
  std::vector<size_t> awaited(nodes.size());
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t node = 0; node < nodes.size(); ++node) {
    const std::optional<std::vector<size_t>>& producers = awaits[node];
    if (!producers) continue;
    for (const size_t producer : *producers) readers[producer].push_back(node);
    awaited[node] = producers->size();
    if (producers->empty()) ready.push(node);
  }

  std::vector<NodeProto> order;
  order.reserve(nodes.size());
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    order.push_back(std::move(nodes[next]));
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] != 0) refuse(Fault::model, "node '{}' depends on a cycle of nodes", nodes[i].name);
  }
  return order;
}

// One pass may free results for the next to drop, but a long chain of passes would gain little.
TensorNames prune_graph(GraphProto& graph, const std::string& place, int passes = 4);

// Its inputs, and what its subgraphs take from around them.
TensorNames prune_node(NodeProto& node) {
  TensorNames read(node.inputs.begin(), node.inputs.end());
  read.erase("");
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    TensorNames taken = prune_graph(*attribute.graph, strop::format("{}/{}/", node.name, attribute.name));
    for (const ValueInfo& input : attribute.graph->inputs) taken.erase(input.name);
    read.merge(taken);
  }
  return read;
}

// Takes the results of an If, and the stacks of a Loop, out of the node and its subgraphs where nothing reads
// them. They could cost a second translation or a limit on the rounds. Says whether there were any.
bool drop_unread_results(NodeProto& node, const std::function<bool(const std::string&)>& is_read) {
  const bool is_loop = node.op == "Loop";
  if (!is_loop && node.op != "If") return false;
  const size_t carried = is_loop ? std::max<size_t>(node.inputs.size(), 2) - 2 : 0;
  const size_t count = node.outputs.size();
  for (auto i = static_cast<ptrdiff_t>(count); std::cmp_greater(i--, carried);) {
    if (is_read(node.outputs.begin()[i])) continue;
    node.outputs.erase(node.outputs.begin() + i);
    const ptrdiff_t in_body = is_loop ? i + 1 : i;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph && in_body < std::ssize(attribute.graph->outputs))
        attribute.graph->outputs.erase(attribute.graph->outputs.begin() + in_body);
    }
  }
  return node.outputs.size() != count;
}

// Returns the names that are read, but that no node or initializer gives. `place` begins made-up names.
TensorNames prune_graph(GraphProto& graph, const std::string& place, int passes) {
  struct Produced {
    size_t node = 0;
    bool is_read = false;
  };
  std::unordered_map<std::string, Produced> produced;
  produced.reserve(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    NodeProto& node = graph.nodes[i];
    if (node.name.empty()) node.name = strop::format("{}{}_{}", place, node.op, i);
    for (const std::string& output : node.outputs) {
      if (!output.empty() && !produced.emplace(output, Produced{i}).second)
        refuse(Fault::model, "the tensor '{}' is defined twice", output);
    }
  }

  TensorNames unproduced;
  Awaits awaits(graph.nodes.size());
  std::vector<size_t> pending;
  const auto need = [&](const TensorNames& names) {
    std::vector<size_t> nodes;
    for (const std::string& name : names) {
      const auto found = produced.find(name);
      if (found == produced.end()) {
        unproduced.insert(name);
        continue;
      }
      auto& [node, is_read] = found->second;
      is_read = true;
      nodes.push_back(node);
      if (awaits[node]) continue;
      awaits[node].emplace();
      pending.push_back(node);
    }
    return nodes;
  };
  for (const ValueInfo& output : graph.outputs) need({output.name});
  while (!pending.empty()) {
    const size_t node = pending.back();
    pending.pop_back();
    awaits[node] = need(prune_node(graph.nodes[node]));
  }
  graph.nodes = in_dependency_order(std::move(graph.nodes), awaits);

  const std::function is_read = [&](const std::string& name) {
    const auto found = produced.find(name);
    return found != produced.end() ? found->second.is_read : unproduced.contains(name);
  };
  bool dropped = false;
  for (NodeProto& node : graph.nodes) dropped = (passes > 1 && drop_unread_results(node, is_read)) || dropped;
  if (dropped) return prune_graph(graph, place, passes - 1);

  std::erase_if(graph.initializers, [&](const TensorProto& tensor) { return !is_read(tensor.name); });
  for (const TensorProto& tensor : graph.initializers) unproduced.erase(tensor.name);
  return unproduced;
}

}  // namespace

void choose_outputs(GraphProto& graph, const std::vector<std::string>& names) {
  TensorNames tensors;
  for (const ValueInfo& input : graph.inputs) tensors.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) tensors.insert(tensor.name);
  for (const NodeProto& node : graph.nodes) tensors.insert(node.outputs.begin(), node.outputs.end());
  tensors.erase("");

  std::vector<ValueInfo> outputs;
  for (const std::string& name : names) {
    if (!tensors.contains(name)) refuse_unknown(graph, tensors, name);
    ValueInfo& output = outputs.emplace_back(ValueInfo{name});
    for (const std::vector<ValueInfo>* infos : {&graph.annotations, &graph.outputs, &graph.inputs}) {
      const auto found = std::ranges::find(*infos, name, &ValueInfo::name);
      if (found != infos->end()) output = *found;
    }
  }
  graph.outputs = std::move(outputs);
}

std::vector<std::string> prune(ModelProto& model) {
  for (auto& [key, function] : model.functions) prune_graph(function.body, "");
  TensorNames read = prune_graph(model.graph, "");
  std::vector<std::string> unread;
  for (const ValueInfo& input : model.graph.inputs) {
    if (!read.contains(input.name)) unread.push_back(input.name);
  }
  for (const ValueInfo& input : model.graph.inputs) read.erase(input.name);
  if (!read.empty())
    refuse(Fault::model, "no node, input or initializer gives the tensor '{}'", *read.begin());
  return unread;
}

}  // namespace strop::import::onnx
