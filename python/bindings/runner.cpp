#include "runner.hpp"

#include <algorithm>
#include <iterator>

#include "device_array.hpp"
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

std::vector<nb::object> names_of(const std::vector<artifact::Port>& ports) {
  std::vector<nb::object> names;
  for (const artifact::Port& port : ports) names.push_back(nb::str(port.name.data(), port.name.size()));
  return names;
}

// Appends the array of each name, or None. Gives how many there were.
size_t look_up(nb::handle dict, const std::vector<nb::object>& names, nb::list& arrays) {
  size_t found = 0;
  for (const nb::object& name : names) {
    const nb::handle array = PyDict_GetItem(dict.ptr(), name.ptr());
    found += array.is_valid() ? 1 : 0;
    arrays.append(array.is_valid() ? array : nb::handle(Py_None));
  }
  return found;
}

}  // namespace

Runner::Runner(const Compiled& compiled, const runtime::LoadOptions& options)
    : name_(compiled.name),
      input_names_(names_of(compiled.artifact.inputs)),
      output_names_(names_of(compiled.artifact.outputs)) {
  {
    InterruptibleWork work;  // NOLINT(misc-const-correctness): its poll changes it
    model_ = std::make_shared<const runtime::Model>(compiled.artifact, options, name_);
    idle_.push_back({std::make_unique<runtime::Context>(model_), {}});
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

nb::object Runner::allocate_on_card(size_t output, const Extents& extents, const Venue& venue) const {
  const DType dtype = model_->artifact().outputs[output].type.dtype;
  if (!venue.library().has_streams) return nb::cast(DeviceArray(model_, dtype, extents));
  return venue.library().adapter.attr("empty")(tuple_of(extents), numpy_name(dtype), venue.first());
}

// `array` has the `extents`, and is the beginning of `view`.
nb::object Runner::copy_of(nb::handle array, const runtime::TensorView& view, const Extents& extents) const {
  if (!view.card) return numpy_.attr("asarray")(array).attr("copy")();
  const Library& library = library_of(array);
  return library.has_streams ? library.adapter.attr("copy")(array)
                             : nb::cast(DeviceArray(model_, view, extents));
}

// Runs in different streams overlap only in different contexts. A few are enough to fill the device.
std::unique_ptr<runtime::Context> Runner::take_context(std::optional<void*> stream) {
  constexpr size_t most_busy = 4;
  auto chosen = std::ranges::find(idle_.rbegin(), idle_.rend(), stream, &IdleContext::stream);
  if (chosen == idle_.rend()) {
    chosen = std::ranges::find_if(idle_.rbegin(), idle_.rend(),
                                  [](const IdleContext& idle) { return !idle.context->is_busy(); });
  }
  if (chosen == idle_.rend()) {
    if (idle_.size() < most_busy) return nullptr;
    --chosen;
  }
  std::unique_ptr<runtime::Context> context = std::move(chosen->context);
  idle_.erase(std::next(chosen).base());
  return context;
}

void Runner::execute(const BorrowedArrays& inputs, const BorrowedArrays& outputs, const Venue& venue,
                     std::vector<Extents>& shapes) {
  const std::optional<void*> stream = venue.stream();
  if (stream && model_->is_captured(*stream)) {
    capture(inputs, outputs, *stream);
    return;
  }
  std::unique_ptr<runtime::Context> context = take_context(stream);
  try {
    InterruptibleWork work;  // NOLINT(misc-const-correctness): its poll changes it
    if (!context) context = std::make_unique<runtime::Context>(model_);
    if (stream) {
      context->run_in_stream(inputs.views(), outputs.views(), *stream);
      if (venue.must_wait()) context->wait();
    } else {
      context->run(inputs.views(), outputs.views());
    }
    for (size_t output : sized_by_data_) shapes[output] = context->result_shape(output);
  } catch (const Error&) {
    if (context) idle_.push_back({std::move(context), stream});
    throw;
  }
  idle_.push_back({std::move(context), stream});
}

// It keeps the GIL, so that threads take turns. Allocating would end the capture.
void Runner::capture(const BorrowedArrays& inputs, const BorrowedArrays& outputs, void* stream) {
  if (!captured_ && idle_.empty())
    refuse(Fault::input,
           "{}: a call cannot be captured while other threads run the model. Let them end first", name_);
  (captured_ ? captured_ : idle_.back().context)->run_in_stream(inputs.views(), outputs.views(), stream);
  if (captured_) return;
  captured_ = std::move(idle_.back().context);
  idle_.pop_back();
}

nb::list Runner::run(const nb::list& inputs, const nb::list& out, const nb::tuple& kept) {
  Venue venue(*model_);
  const BorrowedArrays input_memory(name_, Role::input, model_->artifact().inputs, inputs, &venue);
  const bool are_on_card = venue.first().is_valid();
  std::vector<Extents> shapes = model_->output_shapes(input_memory.views());
  const auto is_given = [&](size_t output) { return output < out.size() && !out[output].is_none(); };
  nb::list outputs;
  for (size_t output = 0; output < shapes.size(); ++output) {
    if (is_given(output)) {
      outputs.append(out[output]);
    } else {
      outputs.append(are_on_card ? allocate_on_card(output, shapes[output], venue)
                                 : allocate_output(output, shapes[output]));
    }
  }
  const BorrowedArrays output_memory(name_, Role::output, model_->artifact().outputs, outputs, &venue);
  const std::span views = output_memory.views();
  // The memory must outlast the arrays' places in `outputs`.
  const nb::tuple buffers = sized_by_data_.empty() ? nb::tuple() : nb::tuple(outputs);

  execute(input_memory, output_memory, venue, shapes);

  for (size_t output : sized_by_data_) {
    const runtime::TensorView& room = views[output];
    nb::object result = outputs[output];
    const bool has_views = !room.card || library_of(result).has_streams;
    if (has_views) result = result_in(result, {room.shape.begin(), room.shape.end()}, shapes[output]);
    // A view would keep all of the buffer alive.
    outputs[output] = is_given(output) && has_views ? result : copy_of(result, room, shapes[output]);
  }
  for (const nb::handle position : kept) {
    const auto output = nb::cast<size_t>(position);
    outputs.append(copy_of(outputs[output], views[output], shapes[output]));
  }
  if (are_on_card && !venue.library().has_streams) {
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (!is_given(output) && nb::isinstance<DeviceArray>(outputs[output]))
        outputs[output] = venue.library().adapter.attr("adopt")(outputs[output], venue.first());
    }
  } else if (const nb::handle torch = are_on_card ? nb::handle() : torch_if_used(inputs); torch.is_valid()) {
    for (size_t output = 0; output < shapes.size(); ++output) {
      if (!is_given(output)) outputs[output] = to_torch(torch, outputs[output], views[output].dtype);
    }
  }
  return outputs;
}

nb::object Runner::run_by_name(nb::handle inputs, nb::handle out) {
  nb::list arrays;
  nb::list given;
  const auto has_only = [](nb::handle dict, const std::vector<nb::object>& names, nb::list& found) {
    return PyDict_CheckExact(dict.ptr()) && look_up(dict, names, found) == nb::len(dict);
  };
  if (!has_only(inputs, input_names_, arrays) || nb::len(inputs) != input_names_.size() ||
      (!out.is_none() && !has_only(out, output_names_, given))) {
    return nb::none();
  }
  const nb::list results = run(arrays, given, nb::tuple());
  nb::dict named;
  for (size_t output = 0; output < output_names_.size(); ++output)
    named[output_names_[output]] = results[output];
  return named;
}

}  // namespace strop::python
