// Runs a saved model with one f32 input and one f32 output on an input of ones. It needs only the runtime.
#include <algorithm>
#include <functional>
#include <iostream>
#include <numeric>
#include <strop/strop.hpp>

namespace {

size_t element_count(const strop::Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_model MODEL.strop\n";
    return 2;
  }
  try {
    const strop::Model model = strop::load(argv[1]);
    const strop::Shape input_shape = model.inputs().at(0).max_shape;
    const std::vector<float> input(element_count(input_shape), 1.0F);
    const std::vector<strop::Input> inputs{{input.data(), input_shape}};

    const strop::Shape output_shape = model.output_shape(inputs);
    std::vector<float> output(element_count(output_shape));
    strop::Context context(model);
    context.run(inputs, {{output.data(), output_shape}});

    std::cout << model.outputs().at(0).name << " has " << output.size() << " values, beginning:";
    for (size_t i = 0; i < std::min<size_t>(output.size(), 5); ++i) std::cout << ' ' << output[i];
    std::cout << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
