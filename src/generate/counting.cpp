// A group is walked backwards from its result. Each value is needed as much as its readers need it, and at
// most whole, so that a lookup or a slice counts only the part of a tensor that it reads.
#include "generate/counting.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/overloaded.hpp"
#include "generate/window.hpp"
#include "kernel/properties.hpp"

namespace strop::generate {
namespace {

using graph::ValueId;

double operations_in(const graph::Scalar& scalar) {
  const auto* apply = std::get_if<graph::Scalar::Apply>(&scalar.form);
  if (apply == nullptr) return 0;
  double count = converts(apply->op) || apply->op == ScalarOp::select ? 0 : 1;
  for (const graph::Scalar& operand : apply->operands) count += operations_in(operand);
  return count;
}

Shape followed_by(Shape factors, std::span<const Index> more) {
  factors.insert(factors.end(), more.begin(), more.end());
  return factors;
}

Amount anchor_flops(const graph::Operation& operation, const Shape& result,
                    const std::vector<Shape>& operands) {
  // The maximum, the difference, the exponential, the sum and the quotient; or the like for a variance.
  constexpr double of_a_row = 5;
  const Overloaded count{
      [&](const graph::MatMul&) { return Amount(2, followed_by(result, std::span(operands[0]).last(1))); },
      [&](const graph::Convolution&) {
        return Amount(2, followed_by(result, std::span(operands[1]).subspan(1)));
      },
      [&](const graph::WindowReduce& pooling) {
        return Amount(1, followed_by(result, taps_of(pooling.window)));
      },
      [&](const graph::Reduce&) { return Amount(1, operands[0]); },
      [&](const graph::Scan&) { return Amount(1, result); },
      [&](const graph::Scatter& scatter) { return Amount(scatter.reduction ? 1 : 0, operands[1]); },
      [&](const graph::Softmax&) { return Amount(of_a_row, result); },
      [&](const graph::Normalize& normalize) { return Amount(normalize.centred ? of_a_row : 3, result); },
      [&](const graph::Attention& attention) {
        Shape scores = result;
        scores.back() = operands[1].back();
        Amount flops(of_a_row + operations_in(attention.score), scores);
        flops.add(2, followed_by(scores, std::span(operands[0]).last(1)));
        flops.add(2, followed_by(scores, std::span(result).last(1)));
        return flops;
      },
      [](const auto& /*moves_or_compares*/) { return Amount(); }};
  return std::visit(count, operation);
}

// A window that strides further than it reaches passes pixels over.
Shape under_windows(const graph::Node& anchor, Shape input) {
  const auto* convolution = anchor.as<graph::Convolution>();
  const auto* pooling = anchor.as<graph::WindowReduce>();
  if (convolution == nullptr && pooling == nullptr) return input;
  for (size_t axis = first_spatial_axis;
       const graph::WindowAxis& window : convolution != nullptr ? convolution->window : pooling->window) {
    if (window.stride > window.size) input[axis] = min(input[axis], anchor.type.shape[axis] * window.size);
    ++axis;
  }
  return input;
}

// An instruction takes more narrow integers than f32, by which the ceiling is measured.
Amount by_width(const Amount& operations, DType dtype) {
  if (is_float(dtype) || size_of(dtype) >= 4) return operations;
  Amount scaled;
  for (const Amount::Term& term : operations.terms())
    scaled.add(term.scale * static_cast<double>(size_of(dtype)) / 4, term.factors);
  return scaled;
}

class WorkloadCounter {
 public:
  WorkloadCounter(const graph::FusedGraph& fused, const graph::Group& group) : fused_(fused), group_(group) {
    for (const graph::Group* member = &group; member != nullptr; member = member->inner.get())
      results_.insert(member->result());
    need(group.result(), element_count(fused.graph[group.result()].type.shape));
    // Readers come after what they read, and the map grows only at its far end.
    for (const auto& [value, elements] : needed_) {
      if (!is_in_memory(value)) visit(value, elements);
    }
  }

  [[nodiscard]] Workload finish(const Candidate& candidate, int launch, const Generated& generated) const {
    Workload workload{.results = {fused_.stored_type(group_.result())},
                      .uses_matrix_units = kernel::multiplies_matrices(generated.kernel),
                      .multiplies_integers = kernel::has_dot_products(generated.kernel)};
    ptrdiff_t before_weights = 0;
    for (const auto& [value, need] : std::views::reverse(needed_)) {
      const TensorType& type = fused_.graph[value].type;
      if (!is_in_memory(value) || largest_byte_count(type) <= size_of(type.dtype)) continue;
      const bool is_weight = fused_.graph[value].as<graph::Constant>() != nullptr;
      workload.operands.insert(
          is_weight ? workload.operands.end() : workload.operands.begin() + before_weights++,
          fused_.stored_type(value));
    }
    if (launch == 0) workload.flops += before_;
    if (!candidate.flops.empty()) {
      workload.flops += candidate.flops.at(static_cast<size_t>(launch));
    } else if (launch == 0) {
      workload.flops += anchor_;
    }
    if (launch + 1 == candidate.launches) workload.flops += after_;
    for (const kernel::BufferDeclaration& buffer : generated.kernel.buffers) {
      if (!buffer.is_argument()) continue;
      Amount& tensors =
          buffer.memory == kernel::Memory::output ? workload.written_bytes : workload.read_bytes;
      std::visit(
          Overloaded{[&](ValueId value) {
                       const bool is_weight = fused_.graph[value].as<graph::Constant>() != nullptr;
                       (is_weight ? workload.weight_bytes : tensors) += bytes_of(value);
                     },
                     [&](const PackedConstants& packed) { workload.weight_bytes.add(4, {packed.elements}); },
                     [&](const Temporary& temporary) { tensors += bytes_of(temporary); }},
          generated.arguments.at(static_cast<size_t>(buffer.place)));
    }
    return workload;
  }

 private:
  [[nodiscard]] bool is_in_memory(ValueId value) const {
    return !results_.contains(value) && (fused_.stored[value] || is_given(fused_.graph[value]));
  }

  void need(ValueId value, const Index& elements) {
    const Index whole = element_count(fused_.graph[value].type.shape);
    Index& needed = needed_[value];
    if (needed != whole) needed = min(whole, needed + elements);
  }

  void visit(ValueId value, const Index& elements) {
    const graph::Node& node = fused_.graph[value];
    Amount& flops = value > group_.anchor ? after_ : before_;
    if (const auto* map = node.as<graph::Map>()) flops.add(operations_in(map->body), {elements});
    if (is_fusible(node)) {
      for (const ValueId input : node.inputs) need(input, elements);
      return;
    }
    std::vector<Shape> operands;
    for (const ValueId input : node.inputs) {
      const Shape& shape = operands.emplace_back(fused_.graph[input].type.shape);
      if (node.as<graph::Concat>() != nullptr && fused_.is_in_place(value, operands.size() - 1)) {
        in_place_ += element_count(shape);
      } else {
        need(input, element_count(operands.size() == 1 ? under_windows(node, shape) : shape));
      }
    }
    (value == group_.anchor ? anchor_ : before_) +=
        by_width(anchor_flops(node.operation, node.type.shape, operands), node.type.dtype);
  }

  [[nodiscard]] Amount bytes_of(ValueId value) const {
    const auto found = needed_.find(value);
    if (found == needed_.end()) return {};
    return Amount(static_cast<double>(size_of(fused_.stored_type(value).dtype)),
                  {value == group_.result() ? found->second - in_place_ : found->second});
  }

  // It is planned at the upper bounds, and used as far as the result, or else the first operand, is large.
  [[nodiscard]] Amount bytes_of(const Temporary& temporary) const {
    const graph::Node& anchor = fused_.graph[group_.anchor];
    const bool follows_result = !is_static(anchor.type.shape) || anchor.inputs.empty();
    const Index elements =
        element_count((follows_result ? anchor : fused_.graph[anchor.inputs[0]]).type.shape);
    const auto most = static_cast<double>(std::max<int64_t>(elements.bounds().max, 1));
    return Amount(static_cast<double>(temporary.bytes) / most, {elements});
  }

  const graph::FusedGraph& fused_;
  const graph::Group& group_;
  std::set<ValueId> results_;  // of the group and of those inside it
  std::map<ValueId, Index, std::greater<>> needed_;
  Index in_place_;  // the elements of a concat that others have written
  Amount before_;
  Amount anchor_;
  Amount after_;
};

}  // namespace

Amount defined_flops(const Problem& problem) {
  std::vector<Shape> operands;
  for (const Operand& operand : problem.operands) operands.push_back(operand.type.shape);
  return anchor_flops(problem.operation, problem.type.shape, operands);
}

Workload count_workload(const graph::FusedGraph& fused, const graph::Group& group, const Candidate& candidate,
                        int launch, const Generated& generated) {
  return WorkloadCounter(fused, group).finish(candidate, launch, generated);
}

Workload copying_workload(const TensorType& type) {
  const Amount bytes(static_cast<double>(size_of(type.dtype)), type.shape);
  return {.operands = {type}, .results = {type}, .read_bytes = bytes, .written_bytes = bytes};
}

}  // namespace strop::generate
