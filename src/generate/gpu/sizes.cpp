// The kernels that bind a size or check one are the CPU's, for one work-item.
#include <utility>

#include "generate/cpu/generators.hpp"
#include "generate/gpu/generators.hpp"

namespace strop::generate::gpu {

std::vector<Candidate> sizes(const Problem& problem) {
  std::vector<Candidate> offers = cpu::sizes(problem);
  for (Candidate& offer : offers) {
    offer.cycles = problem.gpu().launch_cycles;
    offer.build = [build = std::move(offer.build)](Builder& b, const Problem& p, const Callbacks& io) {
      b.items(1);
      build(b, p, io);
    };
  }
  return offers;
}

}  // namespace strop::generate::gpu
