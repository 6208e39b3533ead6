#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "runtime/drivers/opencl/device.hpp"
#include "runtime/drivers/opencl/marks.hpp"

namespace strop::runtime::opencl {
namespace {

using Kind = gpu::Command::Kind;

const Buffer& buffer_of(const gpu::Range& range) { return static_cast<const Buffer&>(*range.buffer); }

class Queue final : public gpu::Queue {
 public:
  Queue(Device& device, std::vector<BuiltKernel> kernels)
      : device_(device), kernels_(std::move(kernels)), plain_(device.new_queue(0)) {}

  size_t prepare(size_t kernel, std::span<const gpu::Range> arguments) override {
    fork_guard().check();
    Call call{instantiate(device_, kernels_.at(kernel)), kernels_[kernel].group_size, {}};
    cl_uint parameter = 0;
    for (const gpu::Range& range : arguments) {
      cl_mem memory = buffer_of(range).memory.get();
      const auto offset = static_cast<cl_uint>(range.offset / 16);
      device_.check(
          cl_.SetKernelArg(call.kernel.get(), parameter++, sizeof(cl_mem), static_cast<void*>(&memory)),
          "bind a buffer");
      device_.check(cl_.SetKernelArg(call.kernel.get(), parameter++, sizeof offset, &offset),
                    "bind a buffer");
      if (buffer_of(range).is_shared()) call.shared.push_back(&buffer_of(range));
    }
    calls_.push_back(std::move(call));
    return calls_.size() - 1;
  }

  void run(std::span<const gpu::Command> commands, std::span<double> seconds) override {
    fork_guard().check();
    // A queue that can tell times is slower even when none is asked for.
    if (!seconds.empty() && !timed_) timed_ = device_.new_queue(CL_QUEUE_PROFILING_ENABLE);
    stream_ = (seconds.empty() ? plain_ : timed_).get();
    marks_.clear();
    events_.clear();
    try {
      enqueue(commands);
    } catch (...) {
      // What was queued may still be reading the commands' words.
      finish();
      throw;
    }
    device_.check(finish(), "finish a run");
    ensure(seconds.size() <= marks_.size(), "each time has a mark");
    read_marks(
        marks_, [&](size_t event) { return nanoseconds(event, CL_PROFILING_COMMAND_START); },
        [&](size_t event) { return nanoseconds(event, CL_PROFILING_COMMAND_END); }, seconds);
  }

 private:
  struct Call {
    Owned<cl_kernel> kernel;
    size_t group_size = 1;
    std::vector<const Buffer*> shared;
  };

  static bool is_work(const gpu::Command& command) {
    if (command.kind == Kind::launch) return true;
    if (command.kind == Kind::write) return !command.words.empty();
    return command.kind != Kind::mark && command.range.bytes > 0 && !buffer_of(command.range).is_shared();
  }

  void enqueue(std::span<const gpu::Command> commands) {
    const auto is_mark = [](const gpu::Command& command) { return command.kind == Kind::mark; };
    size_t queued = 0;
    size_t marked = 0;
    for (auto command = commands.begin(); command != commands.end(); ++command) {
      if (is_mark(*command))
        marks_.push_back({queued == 0 ? 0 : events_.size() - 1, queued - std::exchange(marked, queued)});
      if (!is_work(*command)) continue;
      const bool is_timed =
          (queued == 0 && !marks_.empty()) ||
          std::any_of(command + 1, std::find_if(command + 1, commands.end(), is_work), is_mark);
      cl_event event = nullptr;
      enqueue(*command, is_timed ? &event : nullptr);
      if (is_timed) events_.emplace_back(event);
      if (gpu::is_time_to_flush(++queued)) cl_.Flush(stream_);
    }
  }

  void enqueue(const gpu::Command& command, cl_event* event) {
    if (command.kind == Kind::launch) {
      const Call& call = calls_.at(command.call);
      for (const Buffer* buffer : call.shared) lend(*buffer);
      const size_t items = static_cast<size_t>(command.groups) * call.group_size;
      device_.check(cl_.EnqueueNDRangeKernel(stream_, call.kernel.get(), 1, nullptr, &items, &call.group_size,
                                             0, nullptr, event),
                    "launch a kernel");
      return;
    }
    const Buffer& buffer = buffer_of(command.range);
    const auto offset = static_cast<size_t>(command.range.offset);
    if (command.kind == Kind::download) {
      device_.check(cl_.EnqueueReadBuffer(stream_, buffer.memory.get(), CL_FALSE, offset,
                                          static_cast<size_t>(command.range.bytes), buffer.mapped + offset, 0,
                                          nullptr, event),
                    "read a buffer");
      return;
    }
    if (buffer.is_shared()) lend(buffer);
    const std::span<const std::byte> source =
        command.kind == Kind::write
            ? std::as_bytes(std::span(command.words))
            : std::span<const std::byte>(buffer.mapped + offset, static_cast<size_t>(command.range.bytes));
    device_.check(cl_.EnqueueWriteBuffer(stream_, buffer.memory.get(), CL_FALSE, offset, source.size(),
                                         source.data(), 0, nullptr, event),
                  "write a buffer");
  }

  /// Gives a shared buffer to the device until `finish`.
  void lend(const Buffer& buffer) {
    if (std::ranges::find(lent_, &buffer) != lent_.end()) return;
    device_.check(cl_.EnqueueUnmapMemObject(stream_, buffer.memory.get(), buffer.mapped, 0, nullptr, nullptr),
                  "unmap a buffer");
    lent_.push_back(&buffer);
  }

  cl_int finish() {
    cl_int outcome = CL_SUCCESS;
    for (const Buffer* buffer : lent_) {
      cl_int status = CL_SUCCESS;
      const void* address =
          cl_.EnqueueMapBuffer(stream_, buffer->memory.get(), CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 0,
                               static_cast<size_t>(buffer->bytes), 0, nullptr, nullptr, &status);
      if (address != buffer->mapped) outcome = status == CL_SUCCESS ? CL_MAP_FAILURE : status;
    }
    lent_.clear();
    const cl_int status = cl_.Finish(stream_);
    return status == CL_SUCCESS ? outcome : status;
  }

  int64_t nanoseconds(size_t event, cl_profiling_info moment) {
    cl_ulong time = 0;
    device_.check(cl_.GetEventProfilingInfo(events_[event].get(), moment, sizeof time, &time, nullptr),
                  "read its clock");
    return static_cast<int64_t>(time);
  }

  const Functions& cl_ = cl();
  Device& device_;
  std::vector<BuiltKernel> kernels_;
  std::vector<Call> calls_;
  Owned<cl_command_queue> plain_;
  Owned<cl_command_queue> timed_;
  cl_command_queue stream_ = nullptr;
  std::vector<const Buffer*> lent_;
  std::vector<Owned<cl_event>> events_;
  std::vector<Mark> marks_;
};

}  // namespace

std::unique_ptr<gpu::Queue> make_queue(Device& device, std::vector<BuiltKernel> kernels) {
  return std::make_unique<Queue>(device, std::move(kernels));
}

}  // namespace strop::runtime::opencl
