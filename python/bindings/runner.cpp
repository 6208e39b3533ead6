#include "runner.hpp"

#include <algorithm>

#include "released_gil.hpp"
#include "runtime/shapes.hpp"

namespace strop::python {
namespace {

// `torch.from_numpy` if an input is a PyTorch tensor, else null. PyTorch is never imported for this.
nb::object output_converter(const nb::list& inputs) {
  for (const nb::handle input : inputs) {
    if (PyObject_CheckBuffer(input.ptr()) != 0) continue;
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (torch.is_valid() && !torch.is_none() && nb::isinstance(input, torch.attr("Tensor"))) {
      return torch.attr("from_numpy");
    }
  }
  return {};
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
  const nb::module_ numpy = nb::module_::import_("numpy");
  numpy_empty_ = numpy.attr("empty");
  for (const artifact::Port& output : compiled.artifact.outputs) {
    const auto follows_data = [&](const Index& extent) {
      return runtime::depends_on_data(compiled.artifact, extent);
    };
    if (std::ranges::any_of(output.type.shape, follows_data)) sized_by_data_.push_back(output_dtypes_.size());
    output_dtypes_.push_back(numpy.attr("dtype")(numpy_name(output.type.dtype)));
  }
}

nb::object Runner::allocate_output(size_t output, const Extents& extents) const {
  return numpy_empty_(tuple_of(extents), output_dtypes_[output]);
}

nb::list Runner::run(const nb::list& inputs, const nb::list& out) {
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
    const nb::object result =
        outputs[output].attr("reshape")(-1)[nb::slice(element_count(shapes[output]))].attr("reshape")(
            tuple_of(shapes[output]));
    // A view would keep all of the buffer alive.
    outputs[output] = is_given(output) ? result : result.attr("copy")();
  }
  if (const nb::object convert = output_converter(inputs); convert.is_valid()) {
    for (size_t output = 0; output < shapes.size(); ++output) {
      if (!is_given(output)) outputs[output] = convert(outputs[output]);
    }
  }
  return outputs;
}

}  // namespace strop::python
