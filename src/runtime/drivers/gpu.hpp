// What the executor asks of a GPU's driver: it allocates, copies, loads, launches and times.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "artifact/artifact.hpp"

// Every failure is a refusal with `Fault::device`, in the driver's own words.
namespace strop::runtime::gpu {

/// Device memory. One of `Residence::exchange` has a side that the host reads and writes between runs of
/// commands: pinned memory, or on unified memory the buffer itself.
class Buffer {
 public:
  virtual ~Buffer() = default;
  /// Null unless it has a host side. Only the executor's own buffers change their addresses: see `Sharing`.
  [[nodiscard]] virtual std::byte* host() const = 0;
  /// A discrete card's own side of an exchange buffer, or null. What the host writes here between runs of
  /// commands needs no upload. Reading it is very slow.
  [[nodiscard]] virtual std::byte* window() const { return nullptr; }
  /// Its address on the device, where the driver has `Sharing`.
  [[nodiscard]] virtual std::byte* address() const { return nullptr; }
};

/// A launch's argument begins at a multiple of `gpu_alignment`, and is a multiple of 16 bytes long, never 0.
/// A copy's range is made of whole 4-byte words.
struct Range {
  Buffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
  bool written = false;
  bool operator==(const Range&) const = default;
};

struct Command {
  enum class Kind : uint8_t {
    launch,    ///< `groups` work-groups, from 1 to `most_groups`, of a prepared `call`
    upload,    ///< the device sees what the host wrote to `range`
    download,  ///< the host sees what the device wrote to `range`
    write,     ///< puts `words`, at most 64 kB, into `range` on the device
    mark,      ///< reads the device's clock, once the commands before it have ended
  };
  Kind kind = Kind::launch;
  size_t call = 0;
  int64_t groups = 0;
  Range range;
  std::vector<int64_t> words;
  bool operator==(const Command&) const = default;
};

/// A `CUstream`, where null is the default one.
using Stream = void*;

/// Rows of `width` bytes that go from one place on the device to another. A pitch is at least the width.
struct DeviceCopy {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t width = 0;
  int64_t rows = 1;
  int64_t from_pitch = 0;
  int64_t to_pitch = 0;
};

/// What a queue adds where it can work on the caller's memory, in the caller's stream. Such a queue takes any
/// `Buffer` in its ranges, and asks it for `address` and `host` at each run. Its work stays in order, on
/// whichever streams, and it waits for that work before it is destroyed.
class Sharing {
 public:
  virtual ~Sharing() = default;
  /// Where later work goes, that of `Queue::run` too. At first, and with nothing, it is the queue's own
  /// stream.
  virtual void use(std::optional<Stream> stream) = 0;

  /// These two do not wait. The commands have no mark.
  virtual void enqueue(std::span<const Command> commands) = 0;
  virtual void copy(std::span<const DeviceCopy> copies) = 0;
  /// These two are of the queue's own work, and not of what others put in the stream after it.
  [[nodiscard]] virtual bool is_busy() = 0;
  virtual void finish() = 0;
};

/// One context's way to the device. It serves one thread at a time, though not always the same one.
class Queue {
 public:
  virtual ~Queue() = default;
  /// Binds a kernel's arguments once. Calls are numbered from 0.
  virtual size_t prepare(size_t kernel, std::span<const Range> arguments) = 0;
  /// Returns when all have ended, with the same results as if each had waited for the one before. A list
  /// that comes again is replayed, where the API can. `seconds` gets one time for each mark, from any origin.
  /// Those may leave out the wait for a command that is alone between two marks.
  virtual void run(std::span<const Command> commands, std::span<double> seconds) = 0;
  /// Null but on CUDA.
  [[nodiscard]] virtual Sharing* sharing() { return nullptr; }
};

/// A program's kernels, as the driver has compiled them.
class Kernels {
 public:
  virtual ~Kernels() = default;
  [[nodiscard]] virtual std::unique_ptr<Queue> queue() const = 0;
};

/// An opened device. Any threads may share it, and it outlives all that it makes.
class Connection {
 public:
  virtual ~Connection() = default;
  /// `bytes` is a multiple of 16, and not 0.
  virtual std::unique_ptr<Buffer> allocate(int64_t bytes, artifact::Residence residence) = 0;
  /// These two wait, and serve any buffer and any length: they load weights, and let `verify` look.
  virtual void write(Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(Buffer& buffer, int64_t offset, std::span<std::byte> bytes) = 0;
  /// In parallel, and through the cache on disk. `capability` is the one that their program needs.
  virtual std::unique_ptr<Kernels> load(std::span<const artifact::GpuKernel> kernels, int capability) = 0;
  /// What could be allocated now, where the driver tells.
  [[nodiscard]] virtual std::optional<int64_t> free_bytes() const { return std::nullopt; }
  /// The position in the driver's list of the device whose memory this is. Nothing for the host's memory, or
  /// where queues have no `Sharing`.
  [[nodiscard]] virtual std::optional<int> device_of(const void* /*address*/) const { return std::nullopt; }
  /// Whether the stream is being captured into a graph. Then `Sharing::enqueue` takes only launches.
  [[nodiscard]] virtual bool is_captured(Stream /*stream*/) const { return false; }
};

/// A device as its driver lists it.
struct Listing {
  GpuIdentity identity;
  std::string driver;  ///< its name and version
  int64_t memory_bytes = 0;
  bool is_unified = false;
  /// Why Strop cannot use it, as a phrase. It is then listed only to keep the others' numbers.
  std::string obstacle;
};

}  // namespace strop::runtime::gpu

// `list` opens the library, once. Where there is no device, it refuses with the reason alone, as a phrase:
// "libOpenCL.so.1 was not found; install ocl-icd-libopencl1 and a driver". `connect` takes a position in
// that list, and gives the same connection for as long as the process lives.
namespace strop::runtime::cuda {
std::vector<gpu::Listing> list();
gpu::Connection& connect(size_t device);
}  // namespace strop::runtime::cuda

namespace strop::runtime::metal {
std::vector<gpu::Listing> list();
gpu::Connection& connect(size_t device);
}  // namespace strop::runtime::metal

namespace strop::runtime::opencl {
std::vector<gpu::Listing> list();
gpu::Connection& connect(size_t device);
}  // namespace strop::runtime::opencl

namespace strop::runtime::vulkan {
std::vector<gpu::Listing> list();
gpu::Connection& connect(size_t device);
}  // namespace strop::runtime::vulkan

namespace strop::runtime::opengl {
std::vector<gpu::Listing> list();
gpu::Connection& connect(size_t device);
}  // namespace strop::runtime::opengl
