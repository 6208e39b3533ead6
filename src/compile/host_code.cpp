#include "compile/host_code.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "emit/cpu_code.hpp"
#include "kernel/for_device.hpp"
#include "kernel/properties.hpp"

namespace strop::compile {

uint32_t HostKernels::number_of(const kernel::Kernel& kernel) {
  const auto [found, is_new] = numbers_.try_emplace(&kernel, kernels_.size());
  if (is_new) kernels_.push_back(&kernel);
  return found->second;
}

void complete_program(artifact::Program& program, const HostKernels& kernels, const Target& host,
                      Segments& segments, CodeMemo* memo,
                      const std::vector<std::function<void()>>& other_jobs) {
  // Code that has no use for dot products also runs on the processors that lack them.
  Target plain = host;
  plain.isa = level_of(host.isa);
  std::vector<bool> has_dots;
  for (const kernel::Kernel* kernel : kernels.all()) has_dots.push_back(has_dot_products(*kernel));
  if (std::ranges::count(has_dots, true) == 0) program.isa = plain.isa;

  segments.allocate();
  std::vector<emit::Object> objects(kernels.all().size());
  const size_t first_segment = objects.size() + other_jobs.size();
  parallel_for(first_segment + segments.count(), [&](size_t job) {
    if (job < objects.size()) {
      const kernel::Kernel& kernel = *kernels.all()[job];
      const auto make = [&] { return emit::compile_kernel(kernel, has_dots[job] ? host : plain); };
      objects[job] = memo != nullptr ? memo->objects.of(to_string(kernel), make) : make();
    } else if (job < first_segment) {
      other_jobs[job - objects.size()]();
    } else {
      segments.fill(job - first_segment);
    }
  });

  std::vector<std::byte> image;
  for (size_t which = 0; which < objects.size(); ++which) {
    const emit::Placement placement = emit::link(objects[which], image);
    program.kernels.push_back({static_cast<int64_t>(placement.entry),
                               static_cast<int64_t>(placement.instruction_bytes),
                               kernels.all()[which]->scratch_bytes});
  }
  program.code = Bytes::copy_of(image);
}

}  // namespace strop::compile
