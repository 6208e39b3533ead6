#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/passes/rewriter.hpp"

// What the recognising passes share. Exporters cut one formula into nodes in many ways, so a pattern is
// matched against scalar expressions, and sees through the borders between maps and through reindexing.
namespace strop::graph {

/// A value, or a part of a map's body, read at some coordinates.
struct Term {
  ValueId node = 0;
  const Scalar* part = nullptr;  ///< never an operand: that is a term for its value
  Coordinates at;
};

/// A part of the body of `map`, which is read at `at`.
Term term_in(const Graph& graph, ValueId map, const Scalar& part, Coordinates at);
/// What a map, or a reindexing without fill, gives at the term's coordinates. Nothing for other values.
std::optional<Term> step_into(const Graph& graph, const Term& term);
/// The f32 number that a term is everywhere, if it visibly is one.
std::optional<double> number_of(const Graph& graph, const Term& term);

/// What matching has found so far. All terms are read over the axes of `domain`.
struct Match {
  const Graph& graph;
  const Shape& domain;

  struct Found {
    std::optional<Term> subject;
    double epsilon = 0;
    std::vector<ValueId> reductions;  ///< all over the same axes of the domain
  };
  Found found;
};

/// A pattern that fails may leave anything in the match.
using Pattern = std::function<bool(const Term&, Match&)>;

namespace patterns {

/// Any term, and the same one wherever this occurs.
Pattern subject();
/// Any number, which is kept as the epsilon.
Pattern epsilon();
/// This number, give or take the digits that people leave out.
Pattern number(double value);
/// Operands that commute are tried in either order.
Pattern call(ScalarOp op, std::vector<Pattern> operands);
Pattern either(std::vector<Pattern> alternatives);
/// A reduction of the whole domain, broadcast back over it.
Pattern reduced(Reduction reduction, Pattern operand);
Pattern mean(const Pattern& operand);

}  // namespace patterns

/// The values that nothing needs once `root` reads only `kept`. `uses` is `use_counts(graph)`.
std::vector<ValueId> freed_values(const Graph& graph, const std::vector<int>& uses, ValueId root,
                                  const std::vector<ValueId>& kept);

}  // namespace strop::graph
