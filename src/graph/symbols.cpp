#include "graph/symbols.hpp"

#include <algorithm>

#include "base/overloaded.hpp"

namespace strop::graph {
namespace {

struct Collector {
  SymbolSet symbols;

  void add(const Index& index) { add_symbols_in(index, symbols); }
  void add(const WindowAxis& axis) { add(axis.padding); }
  void add(const SizeAssignment& assignment) { add(assignment.value); }

  void add(const Scalar& scalar) {
    if (const auto* size = scalar.as<Scalar::Size>()) add(size->value);
    if (const auto* apply = scalar.as<Scalar::Apply>()) add(apply->operands);
  }

  template <class Item>
  void add(const std::vector<Item>& items) {
    for (const Item& item : items) add(item);
  }

  void add(const Node& node) {
    add(node.type.shape);
    std::visit(Overloaded{[&](const Iota& iota) { add(iota.value); }, [&](const Map& map) { add(map.body); },
                          [&](const Reindex& reindex) {
                            add(reindex.source);
                            if (reindex.destination) add(*reindex.destination);
                          },
                          [&](const Gather& gather) { add(gather.lookup.fixed); },
                          [&](const Scatter& scatter) { add(scatter.lookup.fixed); },
                          [&](const WindowReduce& pool) { add(pool.window); },
                          [&](const Convolution& convolution) { add(convolution.window); },
                          [&](const Attention& attention) {
                            add(attention.score);
                            if (attention.weight) add(*attention.weight);
                          },
                          [&](const Require& require) {
                            add(require.slack);
                            add(require.numbers);
                          },
                          [&](const If& choice) { add(choice.condition); },
                          [&](const Loop& loop) {
                            add(loop.start);
                            add(loop.condition);
                          },
                          [](const auto& /*holds no expression*/) {}},
               node.operation);
    for (const Graph* body : bodies_of(node.operation)) {
      add(body->nodes);
      add(body->assignments);
    }
  }
};

}  // namespace

void add_symbols_in(const Index& index, SymbolSet& symbols) {
  for (const Index& leaf : leaves(index)) {
    if (leaf.as_atom()->kind == Index::Kind::symbol) symbols.insert(leaf);
  }
}

SymbolSet symbols_used_by(const Node& node) {
  Collector collector;
  collector.add(node);
  return std::move(collector.symbols);
}

std::vector<Index> symbols_bound_by(const Node& node) {
  std::vector<Index> bound;
  if (const auto* compact = node.as<Compact>()) bound.push_back(compact->count);
  if (const auto* bind = node.as<BindSize>()) bound.push_back(bind->symbol);
  for (const Graph* body : bodies_of(node.operation)) {
    for (const SizeAssignment& assignment : body->assignments) bound.push_back(assignment.symbol);
  }
  // A symbol with one possible value is a number.
  std::erase_if(bound, [](const Index& symbol) { return symbol.is_constant(); });
  return bound;
}

}  // namespace strop::graph
