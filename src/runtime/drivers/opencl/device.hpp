// The parts of the OpenCL driver: an opened device, its buffers, and its compiled kernels.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/drivers/gpu.hpp"
#include "runtime/drivers/opencl/api.hpp"

namespace strop::runtime::opencl {

bool has_extension(cl_device_id id, std::string_view name);

struct Handles {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
};

class Device final : public gpu::Connection {
 public:
  Device(Handles handles, gpu::Listing listing);

  std::unique_ptr<gpu::Buffer> allocate(int64_t bytes, artifact::Residence residence) override;
  void write(gpu::Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) override;
  void read(gpu::Buffer& buffer, int64_t offset, std::span<std::byte> bytes) override;
  std::unique_ptr<gpu::Kernels> load(std::span<const artifact::GpuKernel> kernels, int capability) override;

  [[nodiscard]] cl_device_id id() const { return id_; }
  [[nodiscard]] cl_context context() const { return context_.get(); }
  [[nodiscard]] const gpu::Listing& listing() const { return listing_; }
  [[nodiscard]] Owned<cl_command_queue> new_queue(cl_command_queue_properties properties);
  /// Refuses unless `status` is success. `action` completes "could not ...".
  void check(cl_int status, std::string_view action) {
    if (status != CL_SUCCESS) fail(status, action);
  }

 private:
  [[noreturn]] void fail(cl_int status, std::string_view action);
  static void CL_CALLBACK hear(const char* words, const void* details, size_t bytes, void* device);
  Owned<cl_mem> new_memory(int64_t bytes, cl_mem_flags flags);
  std::byte* map(cl_mem memory, int64_t bytes);

  cl_device_id id_;
  gpu::Listing listing_;
  std::mutex words_mutex_;
  std::string last_words_;
  Owned<cl_context> context_;
  Owned<cl_command_queue> transfers_;
};

struct Buffer final : gpu::Buffer {
  ~Buffer() override;
  [[nodiscard]] std::byte* host() const override { return mapped; }
  /// On unified memory the host side is `memory` itself, which is then mapped except while commands run.
  [[nodiscard]] bool is_shared() const { return mapped != nullptr && !pinned; }

  Owned<cl_mem> memory;
  Owned<cl_mem> pinned;
  int64_t bytes = 0;
  std::byte* mapped = nullptr;
  cl_command_queue unmapper = nullptr;
};

struct BuiltKernel {
  std::shared_ptr<std::remove_pointer_t<cl_program>> program;
  std::string name;
  size_t group_size = 1;
};

std::vector<BuiltKernel> build_kernels(Device& device, std::span<const artifact::GpuKernel> kernels);
Owned<cl_kernel> instantiate(Device& device, const BuiltKernel& kernel);
std::unique_ptr<gpu::Queue> make_queue(Device& device, std::vector<BuiltKernel> kernels);

}  // namespace strop::runtime::opencl
