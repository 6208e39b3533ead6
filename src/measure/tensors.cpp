#include "measure/tensors.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <random>

#include "graph/elements.hpp"
#include "measure/signature.hpp"
#include "runtime/views.hpp"

namespace strop::measure {
namespace {

using graph::Tensor;

Tensor tensor_of(DType dtype, Extents extents, const std::function<double(size_t position)>& element) {
  Tensor tensor = Tensor::zeros(dtype, std::move(extents));
  const auto count = static_cast<size_t>(element_count(tensor.extents));
  // One at a time, so that no wider copy shows in the peak memory that is reported.
  for (size_t position = 0; position < count; ++position) {
    const double number = element(position);
    if (is_float(dtype)) {
      write_elements(tensor, position, std::array{number});
    } else {
      write_elements(tensor, position, std::array{graph::to_word(number, dtype)});
    }
  }
  return tensor;
}

// The standard's distributions differ between libraries, so values come straight from the engine's bits.
Tensor random_tensor(const artifact::Port& port, Extents extents, std::mt19937& random) {
  const DType dtype = port.type.dtype;
  const bool is_mask = port.name.find("mask") != std::string::npos || dtype == DType::boolean;
  const size_t row = extents.empty() ? 1 : static_cast<size_t>(extents.back());
  const auto element = [&](size_t position) -> double {
    if (!is_mask && is_float(dtype)) return static_cast<double>(random() >> 8U) * 0x1p-23 - 1;
    if (!is_mask && size_of(dtype) == 1)
      return static_cast<double>(random() % 256) - (dtype == DType::i8 ? 128 : 0);
    // Whichever of the two values a mask hides, no row is all hidden.
    if (position % row == 0) return 1;
    return position % row == row - 1 ? 0 : static_cast<double>(random() & 1U);
  };
  return tensor_of(dtype, std::move(extents), element);
}

std::map<std::string, int64_t> choose_symbols(const std::string& model, const artifact::Artifact& artifact,
                                              const import::ShapeRequest& sizes) {
  std::map<std::string, int64_t> chosen;
  const auto choose = [&](const std::string& name, Interval asked) {
    const auto symbol =
        std::ranges::find(artifact.symbols, name, [](const Index& each) { return name_of(each); });
    if (symbol == artifact.symbols.end()) {
      refuse(Fault::input, "{} was not compiled for a range of '{}'. Its ranges are: {}", model, name,
             artifact.symbols.empty() ? "none" : join(artifact.symbols, ", "));
    }
    const Interval bounds = symbol->bounds();
    if (asked.min < bounds.min || asked.max > bounds.max) {
      refuse(Fault::input, "{} was compiled for '{}' within {}..{}, but {} was asked for", model, name,
             bounds.min, bounds.max, Dimension{.sizes = asked});
    }
    if (const int64_t size = chosen.emplace(name, asked.max).first->second; size != asked.max) {
      refuse(Fault::input, "{}: '{}' cannot be both {} and {}", model, name, size, asked.max);
    }
  };
  for (const auto& [name, asked] : sizes.dims) choose(name, asked);
  const Signature signature = signature_of(model, artifact);
  for (const auto& [name, asked] : sizes.shapes) {
    const size_t input = find_input(signature, name);
    check_shape(signature, input, asked, "the shape asked for");
    for (size_t axis = 0; axis < asked.size(); ++axis) {
      const Index& extent = artifact.inputs[input].type.shape[axis];
      if (!extent.is_constant()) choose(name_of(extent), asked[axis]);
    }
  }
  return chosen;
}

// Ranges that are not `chosen` reach this many quarters of the way up.
std::vector<Tensor> random_inputs(const artifact::Artifact& artifact,
                                  const std::map<std::string, int64_t>& chosen, int64_t quarters) {
  const auto size_of_symbol = [&](const Index::Atom& symbol) {
    const auto found = chosen.find(symbol.name);
    const auto [min, max] = symbol.bounds;
    return found != chosen.end() ? found->second : min + (max - min) * quarters / 4;
  };
  std::mt19937 random(1);  // NOLINT(cert-msc*,*-random-generator-seed): the same inputs every time
  std::vector<Tensor> inputs;
  for (const artifact::Port& port : artifact.inputs) {
    Extents extents;
    for (const Index& extent : port.type.shape) extents.push_back(evaluate(extent, size_of_symbol));
    inputs.push_back(random_tensor(port, std::move(extents), random));
  }
  return inputs;
}

// Digit `i` of an attempt, in base 3, says whether the `i`th open input is random, all ones or all zeros.
std::vector<Tensor> varied(std::vector<Tensor> inputs, const std::vector<size_t>& open, size_t attempt) {
  for (const size_t input : open) {
    const auto element = [&](size_t /*position*/) { return attempt % 3 == 1 ? 1.0 : 0.0; };
    if (attempt % 3 != 0) inputs[input] = tensor_of(inputs[input].dtype, inputs[input].extents, element);
    attempt /= 3;
  }
  return inputs;
}

}  // namespace

std::vector<Tensor> make_up_inputs(const std::string& model, const artifact::Artifact& artifact,
                                   const import::ShapeRequest& sizes) {
  return random_inputs(artifact, choose_symbols(model, artifact, sizes), 4);
}

std::vector<Tensor> make_up_valid_inputs(const std::shared_ptr<const runtime::Model>& model,
                                         const import::ShapeRequest& sizes,
                                         const std::vector<std::optional<Tensor>>& given) {
  const artifact::Artifact& artifact = model->artifact();
  const std::map<std::string, int64_t> chosen = choose_symbols(model->name(), artifact, sizes);
  const auto inputs_at = [&](int64_t quarters) {
    std::vector<Tensor> inputs = random_inputs(artifact, chosen, quarters);
    for (size_t input = 0; input < given.size(); ++input)
      inputs[input] = given[input].value_or(inputs[input]);
    return inputs;
  };
  constexpr size_t most_open = 5;
  std::vector<size_t> open;
  size_t attempts = 1;
  size_t made_up = 0;
  for (size_t input = 0; input < artifact.inputs.size(); ++input) {
    if (input < given.size() && given[input]) continue;
    ++made_up;
    if (is_float(artifact.inputs[input].type.dtype) || open.size() == most_open) continue;
    open.push_back(input);
    attempts *= 3;
  }
  const auto checks = [](const artifact::Launch& launch) { return !launch.failures.empty(); };
  if (made_up == 0 || std::ranges::none_of(model->program().launches, checks)) return inputs_at(4);

  runtime::Context context(model);
  std::string first_refusal;
  for (const int64_t quarters : {4, 2, 1, 0}) {
    const std::vector<Tensor> random = inputs_at(quarters);
    for (size_t attempt = 0; attempt < attempts; ++attempt) {
      std::vector<Tensor> inputs = varied(random, open, attempt);
      try {
        context.run(views_of(inputs), views_of(allocate_outputs(*model, views_of(inputs))));
        return inputs;
      } catch (const Error& error) {
        if (error.fault() != Fault::input) throw;
        if (first_refusal.empty()) first_refusal = error.what();
      }
    }
  }
  refuse(Fault::input, "{}. No valid inputs could be made up, so give real ones", first_refusal);
}

std::vector<Tensor> allocate_outputs(const runtime::Model& model,
                                     std::span<const runtime::TensorView> inputs) {
  std::vector<Tensor> outputs;
  for (Extents& extents : model.output_shapes(inputs)) {
    const DType dtype = model.artifact().outputs[outputs.size()].type.dtype;
    Bytes room = Bytes::reserve(static_cast<size_t>(element_count(extents) * size_of(dtype)));
    outputs.push_back({dtype, std::move(extents), std::move(room)});
  }
  return outputs;
}

std::vector<Tensor> results_in(std::vector<Tensor> buffers, const runtime::Context& context) {
  for (size_t output = 0; auto& [dtype, extents, bytes] : buffers) {
    extents = context.result_shape(output++);
    bytes = bytes.slice(0, static_cast<size_t>(element_count(extents) * size_of(dtype)));
  }
  return buffers;
}

std::vector<runtime::TensorView> views_of(const std::vector<Tensor>& tensors) {
  std::vector<runtime::TensorView> views(tensors.size());
  std::ranges::transform(tensors, views.begin(), [](const Tensor& tensor) {
    return runtime::TensorView{
        .data = tensor.bytes.writable(), .dtype = tensor.dtype, .shape = tensor.extents};
  });
  return views;
}

std::vector<Tensor> copies_of(std::span<const runtime::TensorView> views) {
  std::vector<Tensor> tensors;
  for (const runtime::TensorView& view : views) {
    tensors.push_back(Tensor::zeros(view.dtype, {view.shape.begin(), view.shape.end()}));
    if (tensors.back().bytes.size() > 0) runtime::copy_to_dense(view, tensors.back().bytes.writable());
  }
  return tensors;
}

}  // namespace strop::measure
