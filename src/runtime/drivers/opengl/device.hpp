// The parts of the OpenGL driver: an opened device, its buffers, and its compiled kernels.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/drivers/gpu.hpp"
#include "runtime/drivers/opengl/context.hpp"
#include "runtime/drivers/opengl/servant.hpp"

namespace strop::runtime::opengl {

class Device final : public gpu::Connection {
 public:
  Device(EGLDisplay display, const gpu::Listing& listing);

  std::unique_ptr<gpu::Buffer> allocate(int64_t bytes, artifact::Residence residence) override;
  void write(gpu::Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) override;
  void read(gpu::Buffer& buffer, int64_t offset, std::span<std::byte> bytes) override;
  std::unique_ptr<gpu::Kernels> load(std::span<const artifact::GpuKernel> kernels, int capability) override;

  using Job = std::function<void(const Context&)>;
  /// On the context's thread. Refuses if any of its calls failed: `action` completes "could not ...".
  void perform(std::string_view action, const Job& job);
  /// The same for destructors.
  void tidy(const Job& job) noexcept;

 private:
  Servant servant_;
  std::optional<Context> context_;
};

struct Buffer final : gpu::Buffer {
  explicit Buffer(Device& owner) : device(owner) {}
  ~Buffer() override;
  [[nodiscard]] std::byte* host() const override { return host_side; }

  Device& device;
  GLuint name = 0;
  /// The mapping of `pinned`; or else `ordinary`, without persistent mappings; or else that of `name`.
  std::byte* host_side = nullptr;
  GLuint pinned = 0;
  Bytes ordinary;
};

void copy_between(const Functions& gl, GLuint from, int64_t from_offset, GLuint to, int64_t to_offset,
                  int64_t bytes);
void write_into(const Functions& gl, GLuint to, int64_t offset, std::span<const std::byte> bytes);
/// Waits for the device.
void read_from(const Functions& gl, GLuint from, int64_t offset, std::span<std::byte> bytes);

/// Gives each of `programs` a name, even if it then refuses.
void build_programs(const Context& context, std::span<const artifact::GpuKernel> kernels,
                    std::span<GLuint> programs);

struct Programs {
  explicit Programs(Device& owner) : device(owner) {}
  ~Programs();
  Programs(const Programs&) = delete;
  Programs& operator=(const Programs&) = delete;

  Device& device;
  std::vector<GLuint> names;
};

std::unique_ptr<gpu::Queue> make_queue(std::shared_ptr<const Programs> programs);

}  // namespace strop::runtime::opengl
