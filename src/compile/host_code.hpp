#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "compile/code_memo.hpp"
#include "compile/segments.hpp"

namespace strop::compile {

/// The distinct kernels of a program's host launches.
class HostKernels {
 public:
  uint32_t number_of(const kernel::Kernel& kernel);
  [[nodiscard]] const std::vector<const kernel::Kernel*>& all() const { return kernels_; }

 private:
  std::unordered_map<const kernel::Kernel*, uint32_t> numbers_;
  std::vector<const kernel::Kernel*> kernels_;
};

/// Gives the program its machine code and fills the segments, in parallel with `other_jobs`.
void complete_program(artifact::Program& program, const HostKernels& kernels, const Target& host,
                      Segments& segments, CodeMemo* memo,
                      const std::vector<std::function<void()>>& other_jobs = {});

}  // namespace strop::compile
