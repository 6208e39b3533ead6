// Another order of sums rounds differently, and a network may magnify that from layer to layer. So a kernel
// may be a few times as far off as any before it, up to a limit for the whole model.
#include "tune/answers.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/elements.hpp"
#include "measure/tensors.hpp"

namespace strop::tune {
namespace {

using Visit = std::function<void(const compile::Step&, graph::Tensor)>;

void visit_results(const Variant& variant, runtime::Context& context,
                   std::span<const runtime::TensorView> inputs, const Visit& visit) {
  const verify::Sequence& sequence = variant.sequence.value();
  const compile::Schedule& schedule = sequence.schedule();
  std::set<size_t> seen;
  const auto observe = [&](const runtime::Observation& ended) {
    if (!seen.insert(ended.launch).second) return;
    graph::Bindings bindings;
    for (size_t i = 0; i < ended.symbols.size(); ++i)
      bindings[name_of(variant.artifact.symbols[i])] = ended.symbols[i];
    const auto holds = [&](const Index& index) {
      return evaluate(index, [&](const Index::Atom& symbol) { return bindings.at(symbol.name); }) >= 1;
    };
    for (size_t number = sequence.first_step(ended.launch); number < sequence.first_step(ended.launch + 1);
         ++number) {
      const compile::Step& step = schedule.steps[number];
      if (step.group == nullptr || step.part + 1 < step.parts || !holds(step.launch.condition)) continue;
      const auto result = schedule.storage_of.find({step.region, step.group->result()});
      for (size_t i = 0; result != schedule.storage_of.end() && i < step.arguments.size(); ++i) {
        const auto* use = std::get_if<compile::StorageUse>(&step.arguments[i]);
        if (use == nullptr || !use->written || use->storage != result->second) continue;
        visit(step, verify::stored_value(*step.region, step.group->result(),
                                         sequence.argument(number, i, ended), bindings));
      }
    }
  };
  context.run_observed(inputs, measure::views_of(measure::allocate_outputs(context.model(), inputs)),
                       observe);
}

// Relative to the whole tensor. One element that is far off counts too, though it is lost among many.
double distance_between(const graph::Tensor& found, const graph::Tensor& expected) {
  constexpr double allowance_of_one_element = 16;
  if (found.extents != expected.extents) return INFINITY;
  if (found.bytes.text() == expected.bytes.text()) return 0;
  if (!is_float(found.dtype)) return INFINITY;
  const std::vector<double> ours = graph::to_doubles(found);
  double squares = 0;
  double error_squares = 0;
  double greatest = 0;
  double greatest_error = 0;
  for (auto own = ours.begin(); const double theirs : graph::to_doubles(expected)) {
    const double value = *own++;
    if (!std::isfinite(theirs) && (value == theirs || (std::isnan(value) && std::isnan(theirs)))) continue;
    const double error = std::abs(value - theirs);
    if (!std::isfinite(error)) return INFINITY;
    squares += theirs * theirs;
    error_squares += error * error;
    greatest = std::max(greatest, std::abs(theirs));
    greatest_error = std::max(greatest_error, error);
  }
  if (greatest_error == 0) return 0;
  return std::max(std::sqrt(error_squares / squares), greatest_error / greatest / allowance_of_one_element);
}

}  // namespace

Answers record_answers(const Variant& variant, runtime::Context& context,
                       std::span<const runtime::TensorView> inputs) {
  Answers answers;
  visit_results(variant, context, inputs, [&](const compile::Step& step, graph::Tensor result) {
    answers[variant.id_of(step)] = std::move(result);
  });
  return answers;
}

std::optional<Departure> find_departure(const Variant& variant, runtime::Context& context,
                                        std::span<const runtime::TensorView> inputs, const Answers& expected,
                                        const Choices& untuned) {
  const bool is_exact = variant.artifact.programs[0].precision() == "f32";
  const double least = is_exact ? 2e-5 : 4e-3;
  const double most = is_exact ? 8e-5 : 4e-2;
  double furthest = 0;
  Departure suspect;
  std::optional<Departure> departure;
  visit_results(variant, context, inputs, [&](const compile::Step& step, const graph::Tensor& result) {
    const std::string workload = compile::workload_of(*step.region, *step.group);
    const auto known = untuned.find(workload);
    const bool is_changed = known == untuned.end() || known->second != step.candidate;
    if (is_changed) suspect = {workload, step.candidate};
    const auto answer = expected.find(variant.id_of(step));
    if (departure || answer == expected.end()) return;
    // A value that the model itself rounds to 16 bits may go to the other neighbour.
    const double rounding = size_of(result.dtype) == 2 && is_float(result.dtype) ? 4e-3 : 0;
    const double distance = distance_between(result, answer->second);
    if (distance <= std::max(std::clamp(4 * furthest, least, most), rounding)) {
      furthest = std::max(furthest, distance);
      return;
    }
    departure = suspect;
    const bool may_be_tie =
        furthest > 0 && (!is_float(result.dtype) || result.extents != answer->second.extents);
    departure->reason =
        may_be_tie
            ? format("it changes the outcome of {}, perhaps only by rounding at a tie", step.launch.name)
            : format("its answer is wrong: {} differs from the untuned model's by {:.1e}", step.launch.name,
                     distance);
  });
  return departure;
}

}  // namespace strop::tune
