// A recurrent layer's loop, without copies. Rounds take turns at two sets of states.
//
// A block of units multiplies a state by its own columns of every gate, and at once computes what follows
// from them. Where the weights are small, a task takes a few rows through the whole sequence, and goes over
// the weights forwards and backwards in turn, to begin with those that the first cache still has. Otherwise
// each product of a round is a launch and each block a task, so that the threads' caches share the weights.
#include "generate/cpu/recurrence.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <tuple>

#include "base/arithmetic.hpp"
#include "generate/cpu/block_product.hpp"
#include "generate/cpu/recurrence_form.hpp"
#include "generate/cpu/staging.hpp"

namespace strop::generate::cpu {
namespace {

using graph::ValueId;

struct RecurrencePlan {
  bool is_one_launch = false;
  bool prefetches = false;
  int block = 1;  // in vectors of units
  TileShape tile;
};

double block_cycles(const Target& target, const RecurrenceForm& form, const RecurrencePlan& plan,
                    int64_t rows, int64_t block) {
  const int64_t tiles = ceil_divide(rows, int64_t{plan.tile.rows});
  const auto panel = [&](int64_t vectors) {
    const TileShape tile{static_cast<int>(ceil_divide(rows, tiles)), static_cast<int>(vectors)};
    const double reading = static_cast<double>(vectors * target.vector_bytes) / target.l2_bytes_per_cycle;
    const double step = vectors == 0 ? 0 : step_cycles(target, tile, true);
    return static_cast<double>(tiles * form.units) *
           (std::max(step, reading) + 0.2 * std::min(step, reading));
  };
  double cycles = 0;
  for (const RecurrenceForm::Product& product : form.products) {
    const int64_t whole = block * product.gates / plan.tile.vectors;
    cycles += static_cast<double>(whole) * panel(plan.tile.vectors) +
              panel(block * product.gates % plan.tile.vectors);
  }
  return cycles;
}

double round_cycles(const Target& target, const RecurrenceForm& form, const RecurrencePlan& plan,
                    int64_t rows) {
  const int64_t vectors = ceil_divide(4 * form.units, int64_t{target.vector_bytes});
  const int64_t whole = vectors / plan.block;
  const double cycles = static_cast<double>(whole) * block_cycles(target, form, plan, rows, plan.block) +
                        block_cycles(target, form, plan, rows, vectors % plan.block);
  if (!plan.is_one_launch) return cycles + division_cycles(cycles, ceil_divide(vectors, int64_t{plan.block}));
  const double all = cycles * static_cast<double>(planned(form.rounds));
  return all + division_cycles(all, ceil_divide(rows, int64_t{plan.tile.rows}));
}

RecurrencePlan plan_recurrence(const Target& target, const RecurrenceForm& form) {
  int64_t bytes = 0;
  for (const RecurrenceForm::Product& product : form.products)
    bytes += 4 * form.units * product.weights.columns;
  // Up to this, sharing a round between threads gains no more than their meeting costs.
  constexpr int64_t most_unshared_bytes = 256 << 10;
  const int64_t most_rows = planned(form.rows);
  const int64_t fewest_rows = least_planned(form.rows);
  const int lanes = target.vector_bytes / 4;
  const auto vectors = static_cast<int>(ceil_divide(form.units, int64_t{lanes}));

  RecurrencePlan plan{bytes <= most_unshared_bytes, bytes > 2 * target.l2_bytes};
  RecurrencePlan best;
  double least = std::numeric_limits<double>::infinity();
  // Threads must not share a line of the states.
  const int finest = plan.is_one_launch ? vectors : std::max(floats_per_line / lanes, 1);
  for (plan.block = finest; plan.block <= (plan.is_one_launch ? 1 : 8) * finest; plan.block += finest) {
    for (int rows = 1; rows <= std::min<int64_t>(most_rows, 14); ++rows) {
      if (form.rows.is_constant() && evened(most_rows, rows) != rows) continue;
      for (plan.tile = {rows, 1}; plan.tile.vectors <= 8 && fits_registers(target, plan.tile, true);
           ++plan.tile.vectors) {
        // Both ends of a range count alike.
        const double price =
            round_cycles(target, form, plan, most_rows) * round_cycles(target, form, plan, fewest_rows);
        if (price < least) std::tie(least, best) = std::pair{price, plan};
      }
    }
  }
  return best;
}

// Columns are ordered by vector of units, and then by gate. Each block's are cut into panels.
void pack_gates(const RecurrenceForm::Product& product, const RecurrencePlan& plan, int64_t lanes,
                float* out) {
  const int64_t units = product.weights.depth();
  const int64_t vectors = ceil_divide(units, lanes) * product.gates;
  for (int64_t first = 0, end = 0; first < vectors; first = end) {
    end = std::min({first + plan.tile.vectors, round_up(first + 1, plan.block * product.gates), vectors});
    for (int64_t k = 0; k < units; ++k) {
      for (int64_t vector = first; vector < end; ++vector, out += lanes) {
        const int64_t unit = vector / product.gates * lanes;
        for (int64_t i = 0; i < std::min(lanes, units - unit); ++i)
          out[i] = product.weights.at(k, vector % product.gates * units + unit + i);
      }
    }
  }
}

graph::Scalar with_size(graph::Scalar scalar, const Index& symbol, const Index& value) {
  if (auto* size = std::get_if<graph::Scalar::Size>(&scalar.form))
    size->value = substitute(size->value, {symbol}, {value});
  if (auto* apply = std::get_if<graph::Scalar::Apply>(&scalar.form)) {
    for (graph::Scalar& operand : apply->operands) operand = with_size(std::move(operand), symbol, value);
  }
  return scalar;
}

// Builds one of the launches.
class RecurrentKernel {
 public:
  RecurrentKernel(const RecurrenceForm& form, const RecurrencePlan& plan, const std::set<size_t>& results,
                  const Target& target, const std::vector<Index>& symbols)
      : b_(symbols),
        form_(form),
        plan_(plan),
        results_(results),
        target_(target),
        lanes_(target.vector_bytes / 4),
        vectors_(ceil_divide(form.units, int64_t{lanes_})),
        pitch_(uncrowded_pitch(form.units)),
        tiling_(form.rows, Blocking{plan.tile}),
        tiles_{0, ceil_divide(form.rows, plan.tile.rows)},
        round_(min(form.counter, planned(form.rounds) - 1)) {}

  Generated whole_sequence() && {
    const Index task = b_.tasks(tiles_.end);
    tiles_ = {task, task + 1};
    take_states();
    b_.loop(form_.rounds, [&](const Index& round) {
      round_ = round;
      for (size_t product = 0; product < form_.products.size(); ++product) advance(product, 0);
    });
    give_states();
    return finish(form_.workload_of(form_.products, form_.rounds));
  }

  Generated beginning() && {
    take_states();
    return finish();
  }

  Generated part_of_round(size_t product) && {
    advance(product, b_.tasks(ceil_divide(vectors_, int64_t{plan_.block})));
    return finish(form_.workload_of({&form_.products[product], 1}, 1));
  }

  Generated end() && {
    give_states();
    return finish();
  }

 private:
  // One vector of units in one row, with what has been computed there.
  struct Site {
    Index row;
    Index unit;
    int lanes;
    std::vector<std::pair<ValueAt, Value>> known;

    [[nodiscard]] Coordinates at() const { return {row, unit + lane(lanes)}; }
  };

  Generated finish(Workload workload = {}) {
    return {std::move(b_).finish(), std::move(arguments_), std::move(workload)};
  }

  Buffer stored(ValueId value) {
    const auto [buffer, is_new] = stored_.try_emplace(value);
    if (is_new) {
      const TensorType& type = form_.body[value].type;
      buffer->second = b_.argument(kernel::Memory::input, type.dtype, planned(element_count(type.shape)));
      arguments_.emplace_back(value);
    }
    return buffer->second;
  }

  Buffer shared(size_t name, int64_t floats_in_row) {
    const auto [buffer, is_new] = shared_.try_emplace(name);
    if (is_new) {
      const int64_t floats = checked_multiply(planned(form_.rows), floats_in_row);
      buffer->second = b_.argument(kernel::Memory::output, DType::f32, floats);
      arguments_.emplace_back(Temporary{static_cast<int>(name), checked_multiply(floats, 4), true});
    }
    return buffer->second;
  }

  Buffer result(size_t position) {
    return shared(position, (position < form_.states ? 1 : planned(form_.rounds)) * form_.units);
  }

  // Both sets of states, and then a place for each product's left operand.
  Buffer states() {
    return shared(form_.body.outputs.size(),
                  static_cast<int64_t>(2 * form_.states + form_.products.size()) * pitch_);
  }
  [[nodiscard]] Index line_at(const Index& matrix, const Index& row) const {
    return (matrix * planned(form_.rows) + row) * pitch_;
  }
  [[nodiscard]] Index state_at(size_t state, const Index& round, const Index& row) const {
    return line_at(round % 2 + 2 * static_cast<int64_t>(state), row);
  }
  [[nodiscard]] Index left_at(size_t product, const Index& row) const {
    if (product > 0) return line_at(static_cast<int64_t>(2 * form_.states + product), row);
    return state_at(*form_.state_of(form_.body[form_.products[0].value].inputs[0]), round_, row);
  }

  [[nodiscard]] int64_t gates_pitch(size_t product) const {
    return uncrowded_pitch(vectors_ * form_.products[product].gates * lanes_);
  }
  Buffer gates(size_t product) {
    return shared(form_.body.outputs.size() + 1 + product, gates_pitch(product));
  }

  void for_sites(const Range& vectors, const std::function<void(Site&)>& body) {
    const Range rows = tiling_.rows_of(tiles_);
    b_.loop(rows.begin, rows.end, [&](const Index& row) {
      for_pieces(b_, form_.units, lanes_, vectors, [&](const Index& unit, int lanes) {
        Site site{row, unit, lanes};
        body(site);
      });
    });
  }

  void take_states() {
    for_sites({0, vectors_}, [&](const Site& site) {
      for (size_t state = 0; state < form_.states; ++state) {
        const Buffer given = stored(form_.body.inputs[state].value);
        const Value first = b_.load(given, site.row * form_.units + site.unit, site.lanes);
        b_.store(states(), state_at(state, 0, site.row) + site.unit, first);
      }
    });
  }

  void give_states() {
    for (const size_t position : results_) {
      const Buffer given = result(position);
      if (position >= form_.states) continue;
      for_sites({0, vectors_}, [&](const Site& site) {
        b_.store(given, site.row * form_.units + site.unit,
                 b_.load(states(), state_at(position, form_.rounds, site.row) + site.unit, site.lanes));
      });
    }
  }

  // One block's part of a product, and what follows up to the next product or the end of the round.
  void advance(size_t product, const Index& block) {
    const RecurrenceForm::Product& own = form_.products[product];
    const int64_t floats = vectors_ * own.gates * lanes_ * form_.units;
    const Buffer weights = b_.constant(DType::f32, floats);
    arguments_.emplace_back(
        PackedConstants{floats, [own, plan = plan_, lanes = lanes_](std::span<float> packed) {
                          pack_gates(own, plan, lanes, packed.data());
                        }});
    for_pieces(b_, vectors_, plan_.block, {block, block + 1}, [&](const Index& first, int count) {
      const int64_t width = plan_.tile.vectors;
      const int64_t panels = count * own.gates / width;
      const auto multiply_panel = [&](const Index& panel, int64_t vectors) {
        tiling_.for_tiles(b_, tiles_, [&](const Index&, const Index& row, int rows) {
          multiply(product, weights, row, first * own.gates + panel * width,
                   {rows, static_cast<int>(vectors)});
        });
      };
      const Index is_back = plan_.is_one_launch ? round_ % 2 : 0;
      b_.loop(panels, [&](const Index& i) {
        multiply_panel(b_.named(i + is_back * (panels - 1 - 2 * i), {0, panels - 1}), width);
      });
      if (const int64_t rest = count * own.gates % width; rest > 0) multiply_panel(panels, rest);
    });

    for_sites({block * plan_.block, (block + 1) * plan_.block}, [&](Site& site) {
      if (product + 1 < form_.products.size()) {
        const Value left =
            element({form_.body[form_.products[product + 1].value].inputs[0], site.at()}, site);
        b_.store(states(), left_at(product + 1, site.row) + site.unit, left);
        return;
      }
      for (size_t position = 0; position < form_.body.outputs.size(); ++position) {
        if (position >= form_.states && !results_.contains(position)) continue;
        const Value next = element({form_.body.outputs[position].value, site.at()}, site);
        if (position < form_.states) {
          b_.store(states(), state_at(position, round_ + 1, site.row) + site.unit, next);
        } else {
          b_.store(result(position), (round_ * form_.rows + site.row) * form_.units + site.unit, next);
        }
      }
    });
  }

  // `vector` counts the packed columns.
  void multiply(size_t product, Buffer weights, const Index& row, const Index& vector, TileShape tile) {
    constexpr int unrolled = 4;
    constexpr int64_t floats_ahead = 1024;
    const int pitch = tile.vectors * lanes_;
    std::vector<kernel::Register> totals;
    while (std::ssize(totals) < int64_t{tile.rows} * tile.vectors)
      totals.push_back(b_.declare(b_.literal({DType::f32, lanes_}, 0)));
    for_pieces(b_, form_.units, unrolled, [&](const Index& k, int steps) {
      TileOperands operands{states(), {}, 1, weights, vector * lanes_ * form_.units + k * pitch, pitch};
      for (int r = 0; r < tile.rows; ++r) operands.rows.push_back(left_at(product, row + r) + k);
      multiply_steps(b_, target_, totals, operands, steps, [&](int step) {
        for (int64_t line = round_up(step * pitch, floats_per_line);
             plan_.prefetches && line < (step + 1) * pitch; line += floats_per_line)
          b_.prefetch(weights, operands.columns + floats_ahead + line, kernel::CacheLevel::l2);
      });
    });
    for (int i = 0; const kernel::Register total : totals) {
      const Index offset =
          (row + i / tile.vectors) * gates_pitch(product) + (vector + i % tile.vectors) * lanes_;
      b_.store(gates(product), offset, b_.read(total));
      ++i;
    }
  }

  Value element(const ValueAt& wanted, Site& site) {
    for (const auto& [known, value] : site.known)
      if (known == wanted) return value;
    const Value value = compute(wanted.first, wanted.second, site);
    site.known.emplace_back(wanted, value);
    return value;
  }

  Value compute(ValueId value, const Coordinates& at, Site& site) {
    const graph::Node& node = form_.body[value];
    if (const std::optional<size_t> state = form_.state_of(value))
      return b_.load(states(), state_at(*state, round_, site.row) + site.unit, site.lanes);
    if (const std::optional<size_t> product = form_.product_of(value)) {
      const int64_t gate = (at[1] - site.at()[1]).value() / form_.units;
      const Index column = site.unit * form_.products[*product].gates + gate * lanes_;
      return b_.load(gates(*product), site.row * gates_pitch(*product) + column, site.lanes);
    }
    if (is_given(node)) {
      const Index offset = substitute(flatten(at, node.type.shape), {form_.counter}, {round_});
      return load_vector(b_, stored(value), offset, site.lanes);
    }
    std::vector<Value> operands;
    for (const ValueAt& operand : elements_behind(form_.body, value, at))
      operands.push_back(element(operand, site));
    const auto* map = node.as<graph::Map>();
    if (map == nullptr) return operands[0];
    return evaluate(b_, with_size(map->body, form_.counter, round_), operands, site.lanes,
                    failing_as(b_, node.sources));
  }

  Builder b_;
  const RecurrenceForm& form_;
  const RecurrencePlan& plan_;
  const std::set<size_t>& results_;
  const Target& target_;
  int lanes_;
  int64_t vectors_;  // of units
  int64_t pitch_;
  RowTiling tiling_;
  Range tiles_;  // the task's
  Index round_;
  std::map<ValueId, Buffer> stored_;
  std::map<size_t, Buffer> shared_;
  std::vector<KernelArgument> arguments_;
};

}  // namespace

std::optional<RecurrentKernels> recurrent_kernels(const graph::FusedGraph& body, const graph::Loop& loop,
                                                  const std::set<size_t>& results, const Target& target,
                                                  const std::vector<Index>& symbols) {
  const std::optional<RecurrenceForm> form = RecurrenceForm::of(body, loop);
  if (!form) return std::nullopt;
  const RecurrencePlan plan = plan_recurrence(target, *form);
  const auto fresh = [&] { return RecurrentKernel(*form, plan, results, target, symbols); };
  RecurrentKernels kernels{format("{}x{} tile, ", plan.tile.rows, plan.tile.vectors)};
  if (plan.is_one_launch) {
    kernels.configuration += "whole sequence";
    kernels.last = fresh().whole_sequence();
    return kernels;
  }
  kernels.configuration += format("blocks of {} units", plan.block * target.vector_bytes / 4);
  kernels.first = fresh().beginning();
  for (size_t product = 0; product < form->products.size(); ++product)
    kernels.each_round.push_back(fresh().part_of_round(product));
  kernels.last = fresh().end();
  return kernels;
}

}  // namespace strop::generate::cpu
