#include "runner.hpp"

#include <algorithm>

#include "released_gil.hpp"
#include "runtime/shapes.hpp"

namespace strop::python {
namespace {

// PyTorch if an input is one of its tensors, else null. It is never imported for this.
nb::handle torch_if_used(const nb::list& inputs) {
  for (const nb::handle input : inputs) {
    if (PyObject_CheckBuffer(input.ptr()) != 0) continue;
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (torch.is_valid() && !torch.is_none() && nb::isinstance(input, torch.attr("Tensor"))) return torch;
  }
  return {};
}

nb::object to_torch(nb::handle torch, nb::handle array, DType dtype) {
  if (dtype != DType::bf16) return torch.attr("from_numpy")(array);
  return torch.attr("from_numpy")(array.attr("view")("int16")).attr("view")(torch.attr("bfloat16"));
}

nb::tuple tuple_of(const Extents& extents) {
  nb::list shape;
  for (const int64_t extent : extents) shape.append(extent);
  return nb::tuple(shape);
}

}  // namespace

Runner::Runner(const Compiled& compiled, const runtime::LoadOptions& options) : name_(compiled.name) {
  {
    const ReleasedGil released;
    model_ = std::make_shared<const runtime::Model>(compiled.artifact, options, name_);
    idle_.push_back(std::make_unique<runtime::Context>(model_));
  }
  for (const artifact::Port& output : compiled.artifact.outputs) {
    const auto follows_data = [&](const Index& extent) {
      return runtime::depends_on_data(compiled.artifact, extent);
    };
    if (std::ranges::any_of(output.type.shape, follows_data)) sized_by_data_.push_back(output_dtypes_.size());
    output_dtypes_.push_back(numpy_.attr("dtype")(numpy_name(output.type.dtype)));
  }
}

nb::object Runner::allocate_output(size_t output, const Extents& extents) const {
  constexpr int64_t large_bytes = int64_t{1} << 28U;
  const int64_t bytes = element_count(extents) * size_of(model_->artifact().outputs[output].type.dtype);
  if (bytes < large_bytes || std::ranges::count(sized_by_data_, output) == 0)
    return numpy_empty_(tuple_of(extents), output_dtypes_[output]);
  // NumPy would ask the system to promise all of a bound that the result seldom comes near.
  auto room = std::make_unique<Bytes>(Bytes::reserve(static_cast<size_t>(bytes)));
  void* data = room->writable();
  const nb::capsule owner(room.release(), [](void* held) noexcept { delete static_cast<Bytes*>(held); });
  return nb::cast(nb::ndarray<nb::numpy, uint8_t>(data, {static_cast<size_t>(bytes)}, owner))
      .attr("view")(output_dtypes_[output])
      .attr("reshape")(tuple_of(extents));
}

// A view of the buffer, unless its strides allow none.
nb::object Runner::result_in(nb::object buffer, const Extents& room, const Extents& extents) const {
  if (extents == room) return buffer;
  if (!nb::hasattr(buffer, "reshape"))
    buffer = numpy_.attr(PyObject_CheckBuffer(buffer.ptr()) != 0 ? "asarray" : "from_dlpack")(buffer);
  if (std::equal(extents.begin() + 1, extents.end(), room.begin() + 1)) return buffer[nb::slice(extents[0])];
  return buffer.attr("reshape")(-1)[nb::slice(element_count(extents))].attr("reshape")(tuple_of(extents));
}

nb::list Runner::run(const nb::list& inputs, const nb::list& out, const nb::tuple& kept) {
  const BorrowedArrays input_memory(name_, Role::input, model_->artifact().inputs, inputs);
  std::vector<Extents> shapes = model_->output_shapes(input_memory.views());
  const auto is_given = [&](size_t output) { return output < out.size() && !out[output].is_none(); };
  nb::list outputs;
  for (size_t output = 0; output < shapes.size(); ++output) {
    outputs.append(is_given(output) ? nb::object(out[output]) : allocate_output(output, shapes[output]));
  }
  const BorrowedArrays output_memory(name_, Role::output, model_->artifact().outputs, outputs);

  std::unique_ptr<runtime::Context> context;
  if (!idle_.empty()) {
    context = std::move(idle_.back());
    idle_.pop_back();
  }
  try {
    const ReleasedGil released;
    if (!context) context = std::make_unique<runtime::Context>(model_);
    context->run(input_memory.views(), output_memory.views());
    for (size_t output : sized_by_data_) shapes[output] = context->result_shape(output);
  } catch (const Error&) {
    if (context) idle_.push_back(std::move(context));
    throw;
  }
  idle_.push_back(std::move(context));

  for (size_t output : sized_by_data_) {
    const std::span room = output_memory.views()[output].shape;
    const nb::object result = result_in(outputs[output], {room.begin(), room.end()}, shapes[output]);
    // A view would keep all of the buffer alive.
    outputs[output] = is_given(output) ? result : result.attr("copy")();
  }
  for (const nb::handle position : kept)
    outputs.append(numpy_.attr("asarray")(outputs[nb::cast<size_t>(position)]).attr("copy")());
  if (const nb::handle torch = torch_if_used(inputs); torch.is_valid()) {
    for (size_t output = 0; output < shapes.size(); ++output) {
      if (!is_given(output))
        outputs[output] = to_torch(torch, outputs[output], output_memory.views()[output].dtype);
    }
  }
  return outputs;
}

}  // namespace strop::python
