// strop_runner MODEL THREADS INPUTS OUTPUTS: `guarded_run` as a program, for an emulator to run.
#include <sys/resource.h>

#include <iostream>

#include "artifact/file.hpp"
#include "support/guarded_run.hpp"
#include "support/tensor_file.hpp"

int main(int count, char** arguments) {
  if (count != 5) {
    std::cerr << "usage: strop_runner MODEL THREADS INPUTS OUTPUTS\n";
    return 2;
  }
  // A kernel that faults is a test's finding, and should leave no core file in the working folder.
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  try {
    const auto artifact = strop::artifact::parse(strop::read_file(arguments[1]), arguments[1]);
    const auto inputs = strop::testing::read_tensors(arguments[3]);
    strop::testing::write_tensors(arguments[4],
                                  strop::testing::guarded_run(artifact, inputs, std::stoi(arguments[2])));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
