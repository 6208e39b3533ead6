#include "measure/tensors.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <random>

#include "measure/signature.hpp"

namespace strop::measure {
namespace {

template <class T, class Make>
void fill(const graph::Tensor& tensor, Make make) {
  for (T& element : tensor.writable<T>()) element = static_cast<T>(make());
}

// The standard's distributions differ between libraries, so values come straight from the engine's bits.
void fill_randomly(const graph::Tensor& tensor, std::mt19937& random) {
  const auto real = [&] { return static_cast<float>(random() >> 8U) * 0x1p-23F - 1; };
  const auto bit = [&] { return random() & 1U; };
  // Any sign and mantissa, with an exponent that keeps the magnitude within 1/16..1.
  const auto half = [&] { return (random() & 0x8fffU) + (11U << 10U); };
  switch (tensor.dtype) {
    case DType::f32: fill<float>(tensor, real); break;
    case DType::f64: fill<double>(tensor, real); break;
    case DType::f16: fill<uint16_t>(tensor, half); break;
    case DType::bf16: fill<uint16_t>(tensor, [&] { return std::bit_cast<uint32_t>(real()) >> 16U; }); break;
    case DType::i8:
    case DType::u8: fill<uint8_t>(tensor, [&] { return random(); }); break;
    case DType::boolean: fill<uint8_t>(tensor, bit); break;
    case DType::i16:
    case DType::u16: fill<uint16_t>(tensor, bit); break;
    case DType::i32:
    case DType::u32: fill<uint32_t>(tensor, bit); break;
    case DType::i64:
    case DType::u64: fill<uint64_t>(tensor, bit); break;
  }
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

}  // namespace

std::vector<graph::Tensor> make_up_inputs(const std::string& model, const artifact::Artifact& artifact,
                                          const import::ShapeRequest& sizes) {
  const std::map<std::string, int64_t> chosen = choose_symbols(model, artifact, sizes);
  const auto size_of_symbol = [&](const Index::Atom& symbol) {
    const auto found = chosen.find(symbol.name);
    return found == chosen.end() ? symbol.bounds.max : found->second;
  };
  std::mt19937 random(1);  // NOLINT(cert-msc*,*-random-generator-seed): the same inputs every time
  std::vector<graph::Tensor> inputs;
  for (const artifact::Port& port : artifact.inputs) {
    Extents extents;
    for (const Index& extent : port.type.shape) extents.push_back(evaluate(extent, size_of_symbol));
    inputs.push_back(graph::Tensor::zeros(port.type.dtype, std::move(extents)));
    fill_randomly(inputs.back(), random);
  }
  return inputs;
}

std::vector<graph::Tensor> allocate_outputs(const runtime::Model& model,
                                            std::span<const runtime::TensorView> inputs) {
  std::vector<graph::Tensor> outputs;
  for (Extents& extents : model.output_shapes(inputs)) {
    const DType dtype = model.artifact().outputs[outputs.size()].type.dtype;
    outputs.push_back(graph::Tensor::zeros(dtype, std::move(extents)));
  }
  return outputs;
}

std::vector<runtime::TensorView> views_of(const std::vector<graph::Tensor>& tensors) {
  std::vector<runtime::TensorView> views(tensors.size());
  std::ranges::transform(tensors, views.begin(), [](const graph::Tensor& tensor) {
    return runtime::TensorView{
        .data = tensor.bytes.writable(), .dtype = tensor.dtype, .shape = tensor.extents};
  });
  return views;
}

}  // namespace strop::measure
