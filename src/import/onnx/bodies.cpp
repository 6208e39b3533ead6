#include "import/onnx/bodies.hpp"

#include <algorithm>
#include <array>
#include <memory>

#include "graph/passes/simplify.hpp"
#include "graph/symbols.hpp"

namespace strop::import::onnx {
namespace {

// For a size that nothing in the model bounds. `--dim` changes it.
constexpr int64_t default_limit = 1024;

Interval hull(const Index& a, const Index& b) {
  return {std::max<int64_t>(std::min(a.bounds().min, b.bounds().min), 0),
          std::max<int64_t>({a.bounds().max, b.bounds().max, 0})};
}

std::shared_ptr<const graph::Graph> finish(Translation& body, const Values& outputs) {
  for (const ValueId output : outputs) body.builder.output("", output);
  return std::make_shared<graph::Graph>(remove_dead_values(body.graph));
}

Values add_control(graph::Builder& builder, graph::Operation operation, const Values& operands,
                   const std::vector<TensorType>& types) {
  const ValueId control = builder.add(std::move(operation), operands, graph::no_tensor());
  Values results;
  for (const TensorType& type : types)
    results.push_back(builder.add(graph::Result{results.size()}, {control}, type));
  return results;
}

// A loop's body is built again until the sizes that it assumes hold in every round. A carried size that
// changes becomes a symbol, whose range is widened if the next round could leave it.
class LoopBuilder {
 public:
  LoopBuilder(Node& node, Index count, const Values& initial)
      : node_(node), builder_(node.builder()), count_(std::move(count)), initial_(initial) {
    // A larger count usually stands for "until the condition fails".
    constexpr int64_t most_believed = int64_t{1} << 20U;
    most_rounds_ = count_.bounds().max <= most_believed ? count_.bounds().max : default_limit;
  }

  Values build(const ConditionalStep& step) {
    const graph::SymbolNames names = *builder_.names();
    while (true) {
      Translation body(&node_.translation());
      Node inner = node_.within(body);
      counter_ = builder_.new_symbol("rounds", {0, std::max<int64_t>(most_rounds_, 1)});
      const Values carried = add_carried(body);
      const Round round =
          step(inner, min(counter_, std::max<int64_t>(counter_.bounds().max - 1, 0)), carried);
      check(body, round.values);
      if (!widen_carried(body, round.values) && !lift_limit(body, round))
        return add_loop(body, carried, round);
      *builder_.names() = names;
    }
  }

 private:
  struct Changing {
    Interval range;
    bool has_limit = false;
    Index symbol;
  };

  Values add_carried(Translation& body) {
    Values carried;
    for (size_t i = 0; i < initial_.size(); ++i) {
      TensorType type = builder_.type(initial_[i]);
      for (auto& [place, size] : changing_) {
        if (place.first != i) continue;
        size.symbol = builder_.new_symbol(format("carried{}[{}]", i, place.second), size.range);
        type.shape[place.second] = size.symbol;
      }
      carried.push_back(body.add_input(initial_[i], std::move(type)));
    }
    return carried;
  }

  void check(const Translation& body, const Values& outputs) const {
    for (const ValueId output : outputs) {
      if (body.containers.contains(output)) refuse(Fault::unsupported, "its body must give only tensors");
    }
    for (size_t i = 0; i < initial_.size(); ++i) {
      const TensorType before = builder_.type(initial_[i]);
      const TensorType after = body.builder.type(outputs.at(i));
      if (before.dtype == after.dtype && before.shape.size() == after.shape.size()) continue;
      refuse(before.dtype == after.dtype ? Fault::unsupported : Fault::model,
             "a carried value must keep its type and rank, but goes from {} to {}", before, after);
    }
  }

  bool widen_carried(const Translation& body, const Values& outputs) {
    bool widened = false;
    for (size_t i = 0; i < initial_.size(); ++i) {
      const Shape first = builder_.shape(initial_[i]);
      const Shape next = body.builder.shape(outputs[i]);
      for (size_t axis = 0; axis < first.size(); ++axis) {
        if (const auto found = changing_.find({i, axis}); found != changing_.end()) {
          widened = widen(found->second, next[axis].bounds()) || widened;
        } else if (next[axis] != first[axis]) {
          changing_[{i, axis}].range = hull(first[axis], next[axis]);
          widened = true;
        }
      }
    }
    return widened;
  }

  // The limit is enough for a size that grows by as much in every round.
  bool widen(Changing& size, Interval next) const {
    constexpr int64_t most_growth = int64_t{1} << 24U;
    const Interval before = size.range;
    if (next.min < before.min) size.range.min = 0;
    if (next.max > before.max && !size.has_limit) {
      const int64_t growth =
          std::min(std::min(next.max - before.max, most_growth) * most_rounds_, most_growth);
      size.range.max = std::max(before.max + growth, default_limit);
      size.has_limit = true;
    }
    return size.range != before;
  }

  // The rounds need a limit only where memory depends on them.
  bool lift_limit(const Translation& body, const Round& round) {
    const int64_t most = std::min(count_.bounds().max, endless - 1);
    if (most_rounds_ == most) return false;
    const auto grows = [&](const graph::Node& node) {
      return depends_on(element_count(node.type.shape), counter_);
    };
    const bool is_counted = round.again == 1 && count_.bounds().max < endless;
    const bool stacks = round.values.size() > initial_.size();
    if (!is_counted && (stacks || any_node(body.graph, grows))) return false;
    most_rounds_ = most;
    return true;
  }

  static bool any_node(const graph::Graph& graph, const std::function<bool(const graph::Node&)>& holds) {
    return std::ranges::any_of(graph.nodes, [&](const graph::Node& node) {
      return holds(node) || std::ranges::any_of(bodies_of(node.operation), [&](const graph::Graph* body) {
               return any_node(*body, holds);
             });
    });
  }

  Index add_symbol(Translation& body, const Index& symbol, const Index& first, const Index& next) {
    start_.push_back({symbol, first});
    body.graph.assignments.push_back({symbol, next});
    return symbol;
  }

  // What is stacked has one shape in all rounds. Where its expression does not show that, the run checks it.
  TensorType stacked_type(Translation& body, ValueId value, const Index& rounds) {
    graph::SymbolSet changing;
    for (const graph::SizeAssignment& assignment : start_) changing.insert(assignment.symbol);
    for (const graph::Node& node : body.graph.nodes) {
      for (const Index& symbol : symbols_bound_by(node)) changing.insert(symbol);
    }
    TensorType type = body.builder.type(value);
    for (Index& size : type.shape) {
      if (std::ranges::none_of(leaves(size), [&](const Index& leaf) { return changing.contains(leaf); }))
        continue;
      const Index kept = add_symbol(body, builder_.new_symbol("stacked", hull(0, size)), 0, size);
      body.builder.require(-min(counter_, max(size - kept, kept - size)),
                           {{"a scan output must keep its shape, but a size goes from ", " to ", ""}},
                           {kept, size});
      size = kept;
    }
    type.shape.insert(type.shape.begin(), rounds);
    return type;
  }

  // The body gave only the types. It cannot be compiled, since it may read a row of a tensor that has none.
  Values without_rounds(const std::vector<TensorType>& types) {
    Values results = initial_;
    while (results.size() < types.size()) {
      auto [dtype, shape] = types[results.size()];
      for (const auto& [symbol, first] : start_) {
        for (Index& size : shape) size = substitute(size, {symbol}, {first});
      }
      results.push_back(builder_.broadcast(builder_.scalar(0, dtype), shape));
    }
    return results;
  }

  Values add_loop(Translation& body, const Values& carried, const Round& round) {
    Index condition = count_ - add_symbol(body, counter_, 0, counter_ + 1);
    if (round.again != 1)
      condition = min(condition, add_symbol(body, builder_.new_symbol("again", {0, 1}), 1, round.again));
    for (const auto& [place, size] : changing_) {
      const auto [i, axis] = place;
      add_symbol(body, size.symbol, builder_.shape(initial_[i])[axis],
                 body.builder.shape(round.values[i])[axis]);
    }

    const bool is_counted = round.again == 1 && count_.bounds().max <= counter_.bounds().max;
    std::vector<TensorType> types;
    for (const ValueId value : carried) types.push_back(body.builder.type(value));
    while (types.size() < round.values.size())
      types.push_back(stacked_type(body, round.values[types.size()], is_counted ? count_ : counter_));
    if (count_ == 0) return without_rounds(types);
    return add_control(builder_,
                       graph::Loop{start_, condition, counter_, finish(body, round.values), carried.size()},
                       body.operands, types);
  }

  Node& node_;
  graph::Builder& builder_;
  Index count_;
  const Values& initial_;
  int64_t most_rounds_ = 0;
  Index counter_;
  std::map<std::pair<size_t, size_t>, Changing> changing_;  // by carried value and axis
  std::vector<graph::SizeAssignment> start_;
};

struct Branch {
  explicit Branch(Translation& outer) : body(&outer) {}

  Translation body;
  Values outputs;
};

// Sizes in which the branches differ become symbols, which each branch assigns.
TensorType common_type(std::array<Branch, 2>& branches, size_t position, const Index& condition) {
  auto& [yes, no] = branches;
  graph::Builder& builder = yes.body.outer->builder;
  if (yes.body.containers.contains(yes.outputs[position]) ||
      no.body.containers.contains(no.outputs[position]))
    throw UnlikeBranches("sequences or optionals", builder.source(), condition);
  TensorType type = yes.body.builder.type(yes.outputs[position]);
  const TensorType other = no.body.builder.type(no.outputs[position]);
  if (type.dtype != other.dtype) refuse(Fault::model, "one branch gives {}, but the other {}", type, other);
  if (type.shape.size() != other.shape.size())
    throw UnlikeBranches(format("different ranks ({} and {})", type, other), builder.source(), condition);
  std::vector<graph::SizeAssignment>& if_yes = yes.body.graph.assignments;
  std::vector<graph::SizeAssignment>& if_no = no.body.graph.assignments;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    Index& size = type.shape[axis];
    if (size == other.shape[axis]) continue;
    // Sizes that are equal within each branch stay so outside.
    size_t same = 0;
    while (same < if_yes.size() && (if_yes[same].value != size || if_no[same].value != other.shape[axis]))
      ++same;
    if (same == if_yes.size()) {
      const Index symbol =
          builder.new_symbol(format("output{}[{}]", position, axis), hull(size, other.shape[axis]));
      if_yes.push_back({symbol, size});
      if_no.push_back({symbol, other.shape[axis]});
    }
    size = if_yes[same].symbol;
  }
  return type;
}

Values add_choice(Translation& outer, const Index& condition, std::array<Branch, 2>& branches) {
  auto& [yes, no] = branches;
  if (yes.outputs.size() != no.outputs.size()) {
    refuse(Fault::model, "one branch has {} outputs, but the other {}", yes.outputs.size(),
           no.outputs.size());
  }
  std::vector<TensorType> types;
  while (types.size() < yes.outputs.size()) types.push_back(common_type(branches, types.size(), condition));
  const Values& operands = no.body.operands;
  for (const ValueId operand : std::span(operands).subspan(yes.body.operands.size()))
    yes.body.capture(outer, operand);
  return add_control(outer.builder,
                     graph::If{condition, finish(yes.body, yes.outputs), finish(no.body, no.outputs)},
                     operands, types);
}

}  // namespace

ValueId row_of(graph::Builder& builder, ValueId value, const Index& row) {
  const Shape shape = builder.shape(value);
  const auto source = [&](Coordinates at) {
    at.insert(at.begin(), row);
    return at;
  };
  // A loop of no rounds still builds its body, for the types, and may then fold a row that is not there.
  const std::optional<double> fill = shape[0] == 0 ? std::optional(0.0) : std::nullopt;
  return builder.reindex(value, {shape.begin() + 1, shape.end()}, source, fill);
}

ValueId reversed(graph::Builder& builder, ValueId value) {
  const Index length = builder.shape(value)[0];
  return builder.slice(value, 0, {length - 1, length, -1});
}

ValueId stack(graph::Builder& builder, Values values, size_t axis) {
  for (ValueId& value : values) {
    Shape shape = builder.shape(value);
    if (axis > shape.size())
      refuse(Fault::model, "{} cannot be stacked along axis {}", builder.type(value), axis);
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
    value = builder.reshape(value, shape);
  }
  return builder.concat(std::move(values), axis);
}

Values repeat(Node& node, const Index& count, const Values& carried, const Step& step) {
  return repeat_while(node, count, carried, [&](Node& body, const Index& round, const Values& values) {
    return Round{step(body, round, values)};
  });
}

Values repeat_while(Node& node, const Index& count, const Values& carried, const ConditionalStep& step) {
  if (count != 1) return LoopBuilder(node, clamp(count, 0, endless), carried).build(step);
  Values values = step(node, 0, carried).values;
  for (ValueId& value : std::span(values).subspan(carried.size())) value = stack(node.builder(), {value}, 0);
  return values;
}

Values choose(Translation& outer, const Index& condition,
              const std::function<Values(Translation&, bool)>& branch) {
  const auto truth_of = [&](bool holds) { return holds ? condition : 1 - condition; };
  for (const bool holds : {true, false}) {
    if (truth_of(holds) == 1 || std::ranges::count(outer.assumed, truth_of(holds)) != 0)
      return branch(outer, holds);
  }

  const graph::SymbolNames names = *outer.builder.names();
  std::array<Branch, 2> branches{Branch(outer), Branch(outer)};
  for (const bool holds : {true, false}) {
    auto& [body, outputs] = branches.at(holds ? 0 : 1);
    // Both bodies have the node's operands as their inputs.
    if (!holds) {
      for (const ValueId operand : branches[0].body.operands) body.capture(outer, operand);
    }
    body.assumed.push_back(truth_of(holds));
    try {
      outputs = branch(body, holds);
    } catch (const Error& error) {
      if (error.fault() != Fault::model) throw;
      *outer.builder.names() = names;
      outer.builder.require(truth_of(!holds) - 1,
                            {{format("these inputs take a branch that is invalid: {}", error.what())}});
      outer.assumed.push_back(truth_of(!holds));
      return branch(outer, !holds);
    }
  }
  return add_choice(outer, condition, branches);
}

}  // namespace strop::import::onnx
