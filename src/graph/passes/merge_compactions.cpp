// A detector looks for the high scores of each class in turn, which reads the matrix of scores column by
// column: one element from each cache line, on one thread. Here one test covers all the columns, and one
// compaction lists what passed. Each column then picks its own entries from that list, which is short.
#include <algorithm>
#include <map>
#include <optional>

#include "graph/elements.hpp"
#include "graph/passes/rewriter.hpp"
#include "graph/passes/simplify.hpp"
#include "graph/reindexing.hpp"

namespace strop::graph {
namespace {

constexpr size_t fewest_columns = 8;
// Joining maps into one expression can multiply its size.
constexpr int most_maps = 3;

// What the compactions of one matrix's columns have in common.
struct Search {
  ValueId matrix = 0;
  size_t axis = 0;     // that the columns lie along
  Coordinates source;  // of a column, with 0 along that axis
  Index rows;
  Scalar test;
  bool operator==(const Search&) const = default;
};

struct Column {
  Search search;
  int64_t position = 0;
};

std::optional<Column> column_of(const Graph& graph, const Node& compaction) {
  const auto* compact = compaction.as<Compact>();
  if (compact == nullptr || compact->count.is_constant()) return std::nullopt;
  const Node* line = &graph[compaction.inputs[0]];
  Scalar test = operand(0, DType::boolean);
  for (int maps = 0; maps < most_maps && line->is<Map>() && line->inputs.size() == 1; ++maps) {
    test = substitute(test, {line->as<Map>()->body});
    line = &graph[line->inputs[0]];
  }
  const auto* reindex = line->as<Reindex>();
  if (reindex == nullptr || reindex->fill) return std::nullopt;
  const Shape& shape = graph[line->inputs[0]].type.shape;
  size_t axis = shape.size();
  while (axis > 0 && shape[axis - 1] == 1) --axis;
  if (axis == 0) return std::nullopt;
  --axis;
  if (!reindex->source[axis].is_constant()) return std::nullopt;
  Column column{{line->inputs[0], axis, reindex->source, line->type.shape[0], test},
                reindex->source[axis].value()};
  column.search.source[axis] = 0;
  return column;
}

// The coordinates of the elements that passed, in row-major order.
struct Passed {
  ValueId rows;
  ValueId columns;
};

struct Family {
  Search search;
  std::vector<int64_t> positions;  // ascending
  std::optional<Passed> passed;

  // A test of a column that nothing asked for might end the run, so there must be no gap.
  [[nodiscard]] bool is_worth_merging() const {
    return positions.size() >= fewest_columns &&
           positions.back() - positions.front() + 1 == std::ssize(positions);
  }
};

Passed search_all(Rewriter& rewriter, const Family& family, const Node& first) {
  const Search& search = family.search;
  const auto add = [&](Operation operation, ValueId input, DType dtype, const Shape& shape) {
    return rewriter.add({std::move(operation), {input}, {dtype, shape}, first.sources});
  };
  const int64_t width = std::ssize(family.positions);
  const Shape block{search.rows, width};
  const Shape flat{search.rows * width};
  Coordinates source = search.source;
  source[search.axis] = axis_variables(block)[1] + family.positions.front();

  const ValueId matrix = rewriter.moved(search.matrix);
  const ValueId elements = add(Reindex{source}, matrix, rewriter.graph()[matrix].type.dtype, block);
  const ValueId mask = add(Map{search.test}, elements, DType::boolean, block);
  const ValueId line = add(reshaping(block, flat), mask, DType::boolean, flat);
  const Index count =
      Index::symbol(name_of(first.type.shape[0]) + ".in_all_columns", {0, flat[0].bounds().max});
  const ValueId found = add(Compact{count}, line, DType::i64, {count});
  const Scalar position = operand(0, DType::i64);
  const Scalar divisor = literal(static_cast<double>(width), DType::i64);
  const Scalar column = cast(apply(ScalarOp::remainder, {position, divisor}), DType::i32);
  const ValueId rows = add(Map{position / divisor}, found, DType::i64, {count});
  return {rows, add(Map{column}, found, DType::i32, {count})};
}

ValueId pick(Rewriter& rewriter, const Passed& passed, int64_t column, const Node& compaction) {
  // As a tensor and not a literal, the column's number leaves the code of all columns alike.
  const ValueId number = rewriter.add_constant(from_doubles(DType::i32, {1}, {static_cast<double>(column)}));
  const TensorType flags{DType::boolean, rewriter.graph()[passed.columns].type.shape};
  const Map is_own{equal(operand(0, DType::i32), operand(1, DType::i32))};
  const ValueId mask = rewriter.add({is_own, {passed.columns, number}, flags, {}});
  const ValueId entries = rewriter.add({compaction.operation, {mask}, compaction.type, compaction.sources});
  return rewriter.add({Gather{{{0}, {0}}}, {passed.rows, entries}, compaction.type, {}});
}

}  // namespace

Graph merge_compactions(Graph graph) {
  std::vector<Family> families;
  std::map<ValueId, std::pair<size_t, int64_t>> members;  // the family and the column of each compaction
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const std::optional<Column> column = column_of(graph, graph[value]);
    if (!column) continue;
    auto family = std::ranges::find(families, column->search, &Family::search);
    if (family == families.end()) family = families.insert(family, Family{column->search});
    std::vector<int64_t>& positions = family->positions;
    const auto place = std::ranges::lower_bound(positions, column->position);
    if (place == positions.end() || *place != column->position) positions.insert(place, column->position);
    members[value] = {family - families.begin(), column->position};
  }
  if (std::ranges::none_of(families, &Family::is_worth_merging)) return graph;

  Rewriter rewriter(graph);
  for (ValueId value = 0; value < graph.nodes.size(); ++value) {
    const auto member = members.find(value);
    if (member == members.end() || !families[member->second.first].is_worth_merging()) {
      rewriter.keep(value);
      continue;
    }
    Family& family = families[member->second.first];
    if (!family.passed) family.passed = search_all(rewriter, family, graph[value]);
    const int64_t column = member->second.second - family.positions.front();
    rewriter.replace(value, pick(rewriter, *family.passed, column, graph[value]));
    rewriter.credit(rewriter.moved(value), graph[graph[value].inputs[0]].sources);
  }
  return remove_dead_values(rewriter.finish());
}

}  // namespace strop::graph
