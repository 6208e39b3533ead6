// Compiles an ONNX model for this machine and saves it. Its dimension "batch" may be given a range.
#include <cstdlib>
#include <iostream>
#include <strop/strop.hpp>

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    std::cerr << "usage: compile_model MODEL.onnx OUT.strop [LARGEST_BATCH]\n";
    return 2;
  }
  try {
    strop::CompileOptions options;
    if (argc == 4) options.dims["batch"] = strop::Range(1, std::strtoll(argv[3], nullptr, 10));
    const strop::Model model = strop::compile(argv[1], options);
    model.save(argv[2]);
    std::cout << "wrote " << argv[2] << " for " << model.target() << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
