#pragma once

#include <span>
#include <string>
#include <vector>

#include "artifact/artifact.hpp"
#include "runtime/drivers/cpu/job.hpp"

namespace strop::runtime::cpu {

/// The best program that this processor runs. Refuses if there is none, and names the `--target` to add.
const artifact::Program& choose_program(const artifact::Artifact& artifact);

/// The threads of one run, for a request that may be 0: the default.
int choose_threads(int requested);

/// A program with the memory for one run at a time. It borrows the artifact and the executable copy of the
/// code.
class Execution {
 public:
  Execution(const artifact::Artifact& artifact, const artifact::Program& program, const Bytes& code,
            int threads);

  /// Sets the value of each symbol, and with them the task counts.
  void set_symbols(std::span<const int64_t> values);
  /// Sets where the dense inputs and outputs lie.
  void set_ports(std::span<void* const> inputs, std::span<void* const> outputs);

  void run();
  /// On this thread alone, adding each launch's seconds to its element of `seconds`.
  void run_timed(std::span<double> seconds);

 private:
  struct PortUse {
    size_t buffer;
    artifact::Space space;
    uint32_t index;
  };

  void* fixed_address(const artifact::Argument& argument) const;
  [[nodiscard]] Job job(std::span<const Step> steps) const;

  const artifact::Artifact& artifact_;
  const artifact::Program& program_;
  int threads_;
  Bytes arena_;
  size_t scratch_stride_;
  Bytes scratch_;
  std::vector<int64_t> symbols_;
  bool has_task_counts_ = false;
  std::vector<void*> buffers_;  ///< the arguments of all launches, one launch after another
  std::vector<PortUse> port_uses_;
  std::vector<Step> steps_;
};

}  // namespace strop::runtime::cpu
