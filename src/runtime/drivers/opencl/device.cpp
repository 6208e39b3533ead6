#include "runtime/drivers/opencl/device.hpp"

#include <array>
#include <cstring>
#include <utility>

#include "base/error.hpp"

namespace strop::runtime::opencl {
namespace {

class Kernels final : public gpu::Kernels {
 public:
  Kernels(Device& device, std::vector<BuiltKernel> built) : device_(device), built_(std::move(built)) {}
  [[nodiscard]] std::unique_ptr<gpu::Queue> queue() const override { return make_queue(device_, built_); }

 private:
  Device& device_;
  std::vector<BuiltKernel> built_;
};

}  // namespace

Device::Device(Handles handles, gpu::Listing listing) : id_(handles.device), listing_(std::move(listing)) {
  const std::array<cl_context_properties, 3> properties{
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(handles.platform), 0};
  cl_int status = CL_SUCCESS;
  context_.reset(cl().CreateContext(properties.data(), 1, &id_, hear, this, &status));
  check(status, "be opened");
  transfers_ = new_queue(0);
}

void Device::hear(const char* words, const void* /*details*/, size_t /*bytes*/, void* device) {
  auto& self = *static_cast<Device*>(device);
  const std::scoped_lock lock(self.words_mutex_);
  self.last_words_ = words;
  self.last_words_.erase(self.last_words_.find_last_not_of(" .\n") + 1);
}

void Device::fail(cl_int status, std::string_view action) {
  const std::scoped_lock lock(words_mutex_);
  const std::string words = std::exchange(last_words_, {});
  refuse(Fault::device, "the OpenCL device '{}' could not {}: {}{}", listing_.identity.name, action,
         status_name(status), words.empty() ? "" : format(" ({})", words));
}

Owned<cl_command_queue> Device::new_queue(cl_command_queue_properties properties) {
  fork_guard().check();
  cl_int status = CL_SUCCESS;
  Owned<cl_command_queue> queue(cl().CreateCommandQueue(context(), id_, properties, &status));
  check(status, "make a queue");
  return queue;
}

Owned<cl_mem> Device::new_memory(int64_t bytes, cl_mem_flags flags) {
  cl_int status = CL_SUCCESS;
  Owned<cl_mem> memory(
      cl().CreateBuffer(context(), CL_MEM_READ_WRITE | flags, static_cast<size_t>(bytes), nullptr, &status));
  check(status, format("allocate {} bytes", bytes));
  return memory;
}

std::byte* Device::map(cl_mem memory, int64_t bytes) {
  cl_int status = CL_SUCCESS;
  void* address = cl().EnqueueMapBuffer(transfers_.get(), memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                        static_cast<size_t>(bytes), 0, nullptr, nullptr, &status);
  check(status, format("map {} bytes", bytes));
  return static_cast<std::byte*>(address);
}

std::unique_ptr<gpu::Buffer> Device::allocate(int64_t bytes, artifact::Residence residence) {
  fork_guard().check();
  auto buffer = std::make_unique<Buffer>();
  buffer->bytes = bytes;
  buffer->unmapper = transfers_.get();
  const bool is_exchange = residence == artifact::Residence::exchange;
  if (is_exchange && listing_.is_unified) {
    // OpenCL does not promise that a buffer is always mapped at one address, so try.
    buffer->memory = new_memory(bytes, CL_MEM_ALLOC_HOST_PTR);
    std::byte* first = map(buffer->memory.get(), bytes);
    check(cl().EnqueueUnmapMemObject(transfers_.get(), buffer->memory.get(), first, 0, nullptr, nullptr),
          "unmap a buffer");
    buffer->mapped = map(buffer->memory.get(), bytes);
    if (buffer->mapped == first) return buffer;
    buffer->pinned = std::move(buffer->memory);
  } else if (is_exchange) {
    buffer->pinned = new_memory(bytes, CL_MEM_ALLOC_HOST_PTR);
    buffer->mapped = map(buffer->pinned.get(), bytes);
  }
  buffer->memory = new_memory(bytes, 0);
  // Drivers find room for a buffer at its first use. A model that does not fit should be refused now.
  cl_mem memory = buffer->memory.get();
  cl_int status = cl().EnqueueMigrateMemObjects(transfers_.get(), 1, &memory,
                                                CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
  if (status == CL_SUCCESS) status = cl().Finish(transfers_.get());
  check(status, format("allocate {} bytes", bytes));
  return buffer;
}

Buffer::~Buffer() {
  if (mapped == nullptr || fork_guard().has_forked()) return;
  cl().EnqueueUnmapMemObject(unmapper, (pinned ? pinned : memory).get(), mapped, 0, nullptr, nullptr);
  cl().Finish(unmapper);
}

void Device::write(gpu::Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) {
  fork_guard().check();
  const auto& own = static_cast<const Buffer&>(buffer);
  if (bytes.empty()) return;
  if (own.is_shared()) {
    std::memmove(own.mapped + offset, bytes.data(), bytes.size());
    return;
  }
  check(cl().EnqueueWriteBuffer(transfers_.get(), own.memory.get(), CL_TRUE, static_cast<size_t>(offset),
                                bytes.size(), bytes.data(), 0, nullptr, nullptr),
        "write a buffer");
  // A blocking write only promises that its source has been read.
  check(cl().Finish(transfers_.get()), "write a buffer");
}

void Device::read(gpu::Buffer& buffer, int64_t offset, std::span<std::byte> bytes) {
  fork_guard().check();
  const auto& own = static_cast<const Buffer&>(buffer);
  if (bytes.empty()) return;
  if (own.is_shared()) {
    std::memmove(bytes.data(), own.mapped + offset, bytes.size());
    return;
  }
  check(cl().EnqueueReadBuffer(transfers_.get(), own.memory.get(), CL_TRUE, static_cast<size_t>(offset),
                               bytes.size(), bytes.data(), 0, nullptr, nullptr),
        "read a buffer");
}

std::unique_ptr<gpu::Kernels> Device::load(std::span<const artifact::GpuKernel> kernels, int /*capability*/) {
  fork_guard().check();
  return std::make_unique<Kernels>(*this, build_kernels(*this, kernels));
}

}  // namespace strop::runtime::opencl
