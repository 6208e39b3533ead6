#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include "import/onnx/node.hpp"

// Loops and choices whose bodies a callback builds. A callback may be called several times, each time for a
// fresh body, so it must keep no value from one call to the next.
namespace strop::import::onnx {

/// Builds one round with `body`, where `body.capture(node, value)` gives any value of the node outside.
/// It returns the values to carry into the next round, and after them those to stack.
using Step = std::function<Values(Node& body, const Index& round, const Values& carried)>;

/// `count` rounds, numbered from 0. Returns the carried values as the last round left them, and then the
/// others, each stacked along a new first axis. A count of 1 builds no loop.
Values repeat(Node& node, const Index& count, const Values& carried, const Step& step);

/// `value[row]`. The caller answers for the row being there.
ValueId row_of(graph::Builder& builder, ValueId value, const Index& row);
/// With its rows in the opposite order.
ValueId reversed(graph::Builder& builder, ValueId value);
/// Joins tensors of one shape along a new axis.
ValueId stack(graph::Builder& builder, Values values, size_t axis);

/// A count that no loop reaches.
inline constexpr int64_t endless = int64_t{1} << 31U;

struct Round {
  Values values;
  Index again = 1;  ///< 0 or 1
};
using ConditionalStep = std::function<Round(Node& body, const Index& round, const Values& carried)>;

/// As `repeat`, but any round may be the last.
Values repeat_while(Node& node, const Index& count, const Values& carried, const ConditionalStep& step);

/// The two branches of a choice gave values that one tensor cannot hold. `what` says how they differ.
struct UnlikeBranches : std::runtime_error {
  UnlikeBranches(const std::string& difference, std::string source, Index holds)
      : std::runtime_error(difference), node(std::move(source)), condition(std::move(holds)) {}

  std::string node;
  Index condition;
};

/// The values of one branch where `condition` is 1, and of the other where it is 0. If the condition is
/// decided, only one is built, in `outer` itself. So too if the other is invalid, which then ends a run that
/// takes it.
Values choose(Translation& outer, const Index& condition,
              const std::function<Values(Translation& body, bool holds)>& branch);

}  // namespace strop::import::onnx
