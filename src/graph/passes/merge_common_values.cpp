// Nodes are sorted into buckets by their text, which tells 0 from -0, and then compared, since a symbol's
// name can read like an expression.
#include <algorithm>
#include <unordered_map>

#include "base/overloaded.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"

namespace strop::graph {
namespace {

// Larger constants are equal only if they are the same memory, so that weights are never read here.
constexpr size_t largest_compared_bytes = 1024;

std::string key_of(const Node& node) {
  std::string key = strop::format("{} {} {};", node.type, node.operation, join(node.inputs, " "));
  if (const auto* constant = node.as<Constant>()) {
    const Bytes& bytes = constant->tensor.bytes;
    if (bytes.size() <= largest_compared_bytes) return key.append(bytes.text());
    key += std::to_string(reinterpret_cast<uintptr_t>(bytes.data()));
  }
  return key;
}

// For nodes with one key.
bool are_equal(const Node& a, const Node& b) {
  return a.type == b.type && std::visit(Overloaded{
                                            [](const Input&) { return false; },
                                            [](const Constant&) { return true; },
                                            [&]<class T>(const T& operation) {
                                              const T* other = b.as<T>();
                                              return other != nullptr && operation == *other;
                                            },
                                        },
                                        a.operation);
}

}  // namespace

Graph merge_common_values(const Graph& graph) {
  Rewriter rewriter(graph);
  std::unordered_multimap<size_t, ValueId> by_hash;
  by_hash.reserve(graph.nodes.size());
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const Node node = rewriter.translated(value);
    const std::string key = key_of(node);
    const size_t hash = std::hash<std::string>{}(key);
    const auto [first, last] = by_hash.equal_range(hash);
    const auto same = std::find_if(first, last, [&](const auto& entry) {
      const Node& earlier = rewriter.graph()[entry.second];
      return key_of(earlier) == key && are_equal(node, earlier);
    });
    if (same != last) {
      rewriter.replace(value, same->second);
    } else {
      rewriter.keep(value);
      by_hash.emplace(hash, rewriter.moved(value));
    }
  }
  return rewriter.finish();
}

}  // namespace strop::graph
