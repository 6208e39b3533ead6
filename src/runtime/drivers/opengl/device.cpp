#include "runtime/drivers/opengl/device.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "runtime/drivers/opengl/egl.hpp"

namespace strop::runtime::opengl {
namespace {

using namespace std::chrono_literals;

constexpr GLbitfield lasting_mapping =
    GL_MAP_READ_BIT | GL_MAP_WRITE_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT;

using Found = gpu::Found<EGLDisplay>;

std::vector<Found> find_all() {
  std::vector<Found> found;
  std::vector<std::string> obstacles;
  Servant(0ns).perform([&] {
    for (EGLDisplay display : open_displays(obstacles)) {
      for (const Api api : {Api::opengl, Api::opengl_es}) {
        try {
          gpu::insert_cards_first(found, Found{display, Context(display, api).listing()});

        } catch (const Error& error) {
          obstacles.emplace_back(error.what());
        }
      }
    }
  });
  if (found.empty() && obstacles.empty())
    refuse(Fault::device, "no EGL driver was found; install the GPU maker's, or libegl-mesa0");
  if (found.empty()) refuse(Fault::device, "{}", join(obstacles, "; "));
  return found;
}

using Roster = gpu::Roster<Device, EGLDisplay, find_all>;

/// It is left bound for writing. Without buffer storage, `usage` stands in for `flags`.
GLuint new_buffer(const Functions& gl, int64_t bytes, GLbitfield flags, GLenum usage = GL_DYNAMIC_COPY) {
  GLuint name = 0;
  gl.GenBuffers(1, &name);
  gl.BindBuffer(GL_COPY_WRITE_BUFFER, name);
  if (gl.BufferStorage != nullptr) {
    gl.BufferStorage(GL_COPY_WRITE_BUFFER, bytes, nullptr, flags);
  } else {
    gl.BufferData(GL_COPY_WRITE_BUFFER, bytes, nullptr, usage);
  }
  return name;
}

class Kernels final : public gpu::Kernels {
 public:
  explicit Kernels(std::shared_ptr<const Programs> programs) : programs_(std::move(programs)) {}
  [[nodiscard]] std::unique_ptr<gpu::Queue> queue() const override { return make_queue(programs_); }

 private:
  std::shared_ptr<const Programs> programs_;
};

}  // namespace

Device::Device(EGLDisplay display, const gpu::Listing& listing)
    : servant_(std::min(2ms, gpu::longest_poll(listing))) {
  servant_.perform([&] { context_.emplace(display, listing.identity.api); });
}

void Device::perform(std::string_view action, const Job& job) {
  fork_guard().check();
  const auto checked = [&] {
    job(*context_);
    context_->check(action);
  };
  servant_.perform(std::cref(checked));
}

void Device::tidy(const Job& job) noexcept {
  if (!fork_guard().has_forked()) servant_.perform([&] { job(*context_); });
}

// NVIDIA moves a buffer into the host's memory once the host reads or maps it. So on a card the host only
// ever does that to another buffer, which is there from the start.
std::unique_ptr<gpu::Buffer> Device::allocate(int64_t bytes, artifact::Residence residence) {
  auto buffer = std::make_unique<Buffer>(*this);
  perform(format("allocate {} bytes", bytes), [&](const Context& context) {
    const Functions& gl = context.gl();
    const bool is_exchange = residence == artifact::Residence::exchange;
    const bool is_mapped = is_exchange && gl.BufferStorage != nullptr;
    if (is_mapped && context.listing().is_unified) {
      buffer->name = new_buffer(gl, bytes, lasting_mapping | GL_DYNAMIC_STORAGE_BIT);
    } else {
      buffer->name = new_buffer(gl, bytes, GL_DYNAMIC_STORAGE_BIT);
      if (is_mapped) buffer->pinned = new_buffer(gl, bytes, lasting_mapping | GL_CLIENT_STORAGE_BIT);
    }
    if (is_mapped) {
      buffer->host_side =
          static_cast<std::byte*>(gl.MapBufferRange(GL_COPY_WRITE_BUFFER, 0, bytes, lasting_mapping));
    } else if (is_exchange) {
      buffer->ordinary = Bytes::reserve(static_cast<size_t>(bytes));
      buffer->host_side = buffer->ordinary.writable();
    }
  });
  return buffer;
}

Buffer::~Buffer() {
  device.tidy([&](const Context& context) {
    context.gl().DeleteBuffers(1, &name);
    context.gl().DeleteBuffers(1, &pinned);
  });
}

void copy_between(const Functions& gl, GLuint from, int64_t from_offset, GLuint to, int64_t to_offset,
                  int64_t bytes) {
  gl.BindBuffer(GL_COPY_READ_BUFFER, from);
  gl.BindBuffer(GL_COPY_WRITE_BUFFER, to);
  gl.CopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, from_offset, to_offset, bytes);
}

void write_into(const Functions& gl, GLuint to, int64_t offset, std::span<const std::byte> bytes) {
  gl.BindBuffer(GL_COPY_WRITE_BUFFER, to);
  gl.BufferSubData(GL_COPY_WRITE_BUFFER, offset, std::ssize(bytes), bytes.data());
}

void read_from(const Functions& gl, GLuint from, int64_t offset, std::span<std::byte> bytes) {
  const GLuint copy =
      new_buffer(gl, std::ssize(bytes), GL_MAP_READ_BIT | GL_CLIENT_STORAGE_BIT, GL_STREAM_READ);
  copy_between(gl, from, offset, copy, 0, std::ssize(bytes));
  if (const void* mapped = gl.MapBufferRange(GL_COPY_WRITE_BUFFER, 0, std::ssize(bytes), GL_MAP_READ_BIT)) {
    std::memcpy(bytes.data(), mapped, bytes.size());
    gl.UnmapBuffer(GL_COPY_WRITE_BUFFER);
  }
  gl.DeleteBuffers(1, &copy);
}

void Device::write(gpu::Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  perform("write a buffer", [&](const Context& context) {
    write_into(context.gl(), static_cast<Buffer&>(buffer).name, offset, bytes);
    context.gl().Finish();
  });
}

void Device::read(gpu::Buffer& buffer, int64_t offset, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  perform("read a buffer", [&](const Context& context) {
    read_from(context.gl(), static_cast<Buffer&>(buffer).name, offset, bytes);
  });
}

std::unique_ptr<gpu::Kernels> Device::load(std::span<const artifact::GpuKernel> kernels, int /*capability*/) {
  const auto programs = std::make_shared<Programs>(*this);
  programs->names.resize(kernels.size());
  perform("load kernels", [&](const Context& context) { build_programs(context, kernels, programs->names); });
  return std::make_unique<Kernels>(programs);
}

std::vector<gpu::Listing> list() { return Roster::list(); }

gpu::Connection& connect(size_t device) {
  fork_guard().check();
  return Roster::connect(device);
}

}  // namespace strop::runtime::opengl
