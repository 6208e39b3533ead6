#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.hpp"
#include "runtime/trace.hpp"

namespace strop::runtime {

struct Device;
class RemoteModel;

struct LoadOptions {
  std::string device = "cpu";
  int threads = 0;  ///< 0 follows the physical cores, the affinity mask and the cgroup quota
};

/// The caller's memory for one input or output. It only borrows.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;  ///< in bytes, of any sign; empty means dense and row-major
  std::optional<int> card{};         ///< the CUDA device whose memory it is; nothing for the host's
};

/// Where a run's time went, in seconds. A CPU computes in host memory, so there all of it is execution.
/// What it takes to hand work to a GPU and to learn of its end is in none of them.
struct Stages {
  double upload = 0;          ///< the host's copy of the inputs, and their way to the device
  double execute = 0;         ///< by the device's clock, with any waits for the host and its launches
  double download = 0;        ///< the outputs' way back, and the host's copy
  double waits = 0;           ///< the part of `execute` that went on turning to the host and back
  double outside_driver = 0;  ///< how long the caller's thread was neither submitting nor waiting

  [[nodiscard]] double total() const { return upload + execute + download; }
};

/// A launch that has just ended. Its memory, or a copy of what is on a GPU, stays as it is until the observer
/// returns.
struct Observation {
  size_t launch = 0;
  double seconds = 0;
  std::span<void* const> arguments;
  std::span<const int64_t> symbols;
};
using Observer = std::function<void(const Observation&)>;

/// A compiled model, ready to run. It is immutable, so any threads may share it.
class Model {
 public:
  /// Takes the best program that the device runs, or refuses and names the `--target` to add.
  /// `name` stands for the model in messages.
  Model(artifact::Artifact artifact, const LoadOptions& options, std::string name);
  /// The same on a device that has been found.
  Model(artifact::Artifact artifact, const Device& device, int threads, std::string name);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  [[nodiscard]] const artifact::Artifact& artifact() const;
  [[nodiscard]] const artifact::Program& program() const;
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& device() const;
  /// All that is known of that device.
  [[nodiscard]] const Device& place() const;
  /// Null unless another process holds it. Its contexts then serve only `run` and `run_observed`.
  [[nodiscard]] const RemoteModel* remote() const;
  [[nodiscard]] int threads() const;
  /// Its CUDA device, whose memory its runs take beside the host's. Nothing on any other.
  [[nodiscard]] std::optional<int> card() const;

  /// Checks the inputs, which are in the model's order, and gives the shapes of the outputs' buffers.
  /// A size that depends on the inputs' contents is given at its greatest.
  [[nodiscard]] std::vector<Extents> output_shapes(std::span<const TensorView> inputs) const;

  /// The CUDA device whose memory this is, as far as the model's own driver can tell.
  [[nodiscard]] std::optional<int> card_of(const void* address) const;
  /// Refuses a tensor on another CUDA device than its own. `role` is "input" or "output".
  void check_card(std::string_view role, const artifact::Port& port, int found) const;
  /// These three need a `card`. Whether a `CUstream` is being captured into a graph.
  [[nodiscard]] bool is_captured(void* stream) const;
  /// Memory on the card, which may outlive the model.
  [[nodiscard]] std::shared_ptr<void> allocate(size_t bytes) const;
  /// From one place on the card to another, in the default stream. It waits.
  void copy_on_card(const TensorView& view, void* dense) const;

 private:
  friend class Context;
  struct State;
  std::unique_ptr<State> state_;
};

/// The memory of one run. It serves one thread at a time; contexts of one model run side by side.
class Context {
 public:
  explicit Context(std::shared_ptr<const Model> model);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] const Model& model() const;

  /// Checks the tensors, which are in the model's order, and returns when the outputs are written.
  /// An output may share memory with an input, but not with another output. A result that is smaller than its
  /// buffer fills the buffer's first elements, in row-major order.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs);
  /// The same on CUDA, as work in a `CUstream`. It returns once the host has no more to do, which is before
  /// the outputs are written unless one is in host memory, or its size depends on data. Failures are refused
  /// as ever. `run` works in the default stream if a tensor is on the device.
  void run_in_stream(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream);
  /// Whether the device has yet to end such a run. A later run follows it, on whichever stream.
  [[nodiscard]] bool is_busy();
  void wait();
  /// As `run`, timing its stages.
  Stages run_staged(std::span<const TensorView> inputs, std::span<const TensorView> outputs);
  /// As `run`, timing each launch and each thread.
  Trace run_traced(std::span<const TensorView> inputs, std::span<const TensorView> outputs);
  /// The same on one thread, with a call after each launch.
  void run_observed(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                    const Observer& observer);

  /// The shape of an output of the latest run, which must have succeeded.
  [[nodiscard]] Extents result_shape(size_t output) const;
  /// These two are of the latest run too. The time is that in the process which holds a remote model.
  [[nodiscard]] std::span<const int64_t> symbols() const;
  [[nodiscard]] std::optional<double> remote_seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strop::runtime
