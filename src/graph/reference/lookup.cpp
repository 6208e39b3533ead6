// Iota, Gather and Scatter, which work out coordinates element by element.
#include <cstring>

#include "graph/failures.hpp"
#include "graph/reference/operations.hpp"

namespace strop::graph::reference {
namespace {

// For each point of the domain, the number of its element in the data.
std::vector<int64_t> positions_of(const Lookup& lookup, const Call& call, const Extents& domain,
                                  std::span<const Tensor> indices) {
  const Extents& data = call.inputs[0].extents;
  std::vector<int64_t> positions(static_cast<size_t>(element_count(domain)));
  for (size_t axis = 0; axis < data.size(); ++axis) {
    const auto found = std::ranges::find(lookup.axes, axis);
    std::vector<int64_t> along;
    if (found == lookup.axes.end()) {
      along = evaluate_everywhere(lookup.fixed[axis], domain, call.bindings);
    } else {
      const Tensor& given = indices[static_cast<size_t>(found - lookup.axes.begin())];
      for (const Word word : widen<Word>(copy_strided(given, domain, 0, strides_of(given.extents)))) {
        const auto index = static_cast<int64_t>(word);
        if (index < -data[axis] || index >= data[axis]) {
          refuse_run(call.node, index_out_of_range(axis), {index, data[axis]});
        }
        along.push_back(index < 0 ? index + data[axis] : index);
      }
    }
    for (size_t i = 0; i < positions.size(); ++i) {
      ensure(along[i] >= 0 && along[i] < data[axis], "a lookup's fixed coordinate is outside its data");
      positions[i] = positions[i] * data[axis] + along[i];
    }
  }
  return positions;
}

void copy_element(const Tensor& from, int64_t source, const Tensor& to, int64_t destination) {
  const int64_t size = size_of(from.dtype);
  std::memcpy(to.bytes.writable() + destination * size, from.bytes.data() + source * size,
              static_cast<size_t>(size));
}

template <class Wide>
void combine_into(const Tensor& result, const Tensor& updates, const std::vector<int64_t>& positions,
                  Reduction reduction) {
  std::vector<Wide> values = widen<Wide>(result);
  for (size_t i = 0; const Wide update : widen<Wide>(updates)) {
    Wide& value = values[static_cast<size_t>(positions[i++])];
    value = combine(reduction, value, update, result.dtype);
    narrow(result.dtype, std::span(&value, 1));
  }
  write_elements(result, 0, values);
}

}  // namespace

Tensor compute(const Iota& iota, const Call& call) {
  const std::vector<int64_t> values = evaluate_everywhere(iota.value, call.extents, call.bindings);
  return {DType::i64, call.extents, Bytes::copy_of(std::as_bytes(std::span(values)))};
}

Tensor compute(const Gather& gather, const Call& call) {
  Tensor result = Tensor::zeros(call.node.type.dtype, call.extents);
  for (int64_t i = 0; const int64_t position :
                      positions_of(gather.lookup, call, call.extents, std::span(call.inputs).subspan(1))) {
    copy_element(call.inputs[0], position, result, i++);
  }
  return result;
}

Tensor compute(const Scatter& scatter, const Call& call) {
  const Tensor& updates = call.inputs[1];
  Tensor result{updates.dtype, call.extents, Bytes::copy_of(call.inputs[0].bytes.span())};
  if (updates.bytes.size() == 0) return result;
  const std::vector<int64_t> positions =
      positions_of(scatter.lookup, call, updates.extents, std::span(call.inputs).subspan(2));
  if (!scatter.reduction) {
    for (int64_t i = 0; const int64_t position : positions) copy_element(updates, i++, result, position);
  } else if (is_float(result.dtype)) {
    combine_into<double>(result, updates, positions, *scatter.reduction);
  } else {
    combine_into<Word>(result, updates, positions, *scatter.reduction);
  }
  return result;
}

}  // namespace strop::graph::reference
