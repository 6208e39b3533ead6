#include "runtime/drivers/metal/device.hpp"

#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "runtime/drivers/common.hpp"

namespace strop::runtime::metal {
namespace {

using Found = gpu::Found<Id>;

gpu::Listing listing_of(Id device, const std::string& driver) {
  MetalReport report{.name = text_of(mtl::name(device)),
                     .is_mac2 = mtl::supports_family(device, mtl::family_mac2) != 0,
                     .is_metal3 = mtl::supports_family(device, mtl::family_metal3) != 0,
                     .group_size = static_cast<int>(mtl::largest_group(device).width),
                     .shared_bytes = static_cast<int64_t>(mtl::most_shared_bytes(device)),
                     .buffer_bytes = static_cast<int64_t>(mtl::most_buffer_bytes(device))};
  // A GPU supports all of Apple's families up to its own. Strop tells no later ones apart.
  constexpr int latest_family = 7;
  for (int family = 1; family <= latest_family; ++family) {
    if (mtl::supports_family(device, mtl::family_apple + family) != 0) report.apple_family = family;
  }
  return {.identity = identify_metal_gpu(report),
          .driver = driver,
          .memory_bytes = static_cast<int64_t>(mtl::working_set_bytes(device)),
          .is_unified = mtl::has_unified_memory(device) != 0 && gpu::may_unify_memory()};
}

// Unlike asking for the default device, this neither needs a display nor switches a MacBook to its card.
std::vector<Found> find_all() {
  const Pool pool;
  const Owned devices(copy_all_devices());
  const uint64_t count = ns::count(devices.get());
  if (count == 0) refuse(Fault::device, "Metal lists no GPU; a virtual machine may have none");
  const std::string driver =
      "Metal, macOS " + text_of(ns::system_version(ns::process_info(class_named("NSProcessInfo"))));
  // Cards come first. Metal promises no order, and a tuner's agent must count as its parent does.
  const auto rank = [](const Found& device) {
    return std::pair(mtl::has_unified_memory(device.handle), mtl::registry_id(device.handle));
  };
  std::vector<Found> found;
  for (uint64_t i = 0; i < count; ++i) {
    Id device = ns::object_at(devices.get(), i);
    gpu::insert_by_rank(found, Found{retain(device), listing_of(device, driver)}, rank);
  }
  return found;
}

using Roster = gpu::Roster<Device, Id, find_all>;

class Kernels final : public gpu::Kernels {
 public:
  Kernels(const Device& device, std::vector<Pipeline> pipelines)
      : device_(device), pipelines_(std::move(pipelines)) {}
  [[nodiscard]] std::unique_ptr<gpu::Queue> queue() const override { return make_queue(device_, pipelines_); }

 private:
  const Device& device_;
  std::vector<Pipeline> pipelines_;
};

// Metal copies whole words.
struct Words {
  Words(int64_t offset, size_t length)
      : start(offset / 4 * 4), bytes(round_up(offset + static_cast<int64_t>(length), 4) - start) {}
  int64_t start;
  int64_t bytes;
};

}  // namespace

std::string text_of(Id string) {
  const char* text = ns::utf8(string);
  return text != nullptr ? text : "";
}

Device::Device(Id handle, const gpu::Listing& listing) : handle_(handle), listing_(listing) {
  if (!listing.is_unified) transfers_ = new_queue();
}

void Device::fail(std::string_view action) const {
  refuse(Fault::device, "the Metal device '{}' could not {}", identity().name, action);
}

Owned Device::new_queue() const {
  const Pool pool;
  Owned queue(mtl::new_queue(handle_));
  if (!queue) fail("make a queue");
  return queue;
}

Owned Device::new_memory(int64_t bytes, uint64_t storage) const {
  // Metal's validation would end the process.
  if (const int64_t most = identity().limits.buffer_bytes; bytes > most)
    fail(format("allocate {} bytes: its largest buffer has {}", bytes, most));
  Owned memory(mtl::new_buffer(handle_, static_cast<uint64_t>(bytes), storage));
  if (!memory) fail(format("allocate {} bytes. Free other models or programs that use the device", bytes));
  return memory;
}

std::unique_ptr<gpu::Buffer> Device::allocate(int64_t bytes, artifact::Residence residence) {
  const Pool pool;
  auto buffer = std::make_unique<Buffer>();
  buffer->memory = new_memory(bytes, listing_.is_unified ? mtl::storage_shared : mtl::storage_private);
  if (residence != artifact::Residence::exchange) return buffer;
  if (!listing_.is_unified) buffer->staging = new_memory(bytes, mtl::storage_shared);
  buffer->host_side = contents_of(listing_.is_unified ? buffer->memory : buffer->staging);
  return buffer;
}

void Device::transfer(Id from, int64_t from_offset, Id to, int64_t to_offset, int64_t bytes) const {
  Submission submission(*this, transfers_.get());
  submission.copy(from, from_offset, to, to_offset, bytes);
  submission.finish();
}

void Device::write(gpu::Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) {
  const Pool pool;
  const Owned& memory = static_cast<Buffer&>(buffer).memory;
  if (bytes.empty()) return;
  if (listing_.is_unified) {
    std::memmove(contents_of(memory) + offset, bytes.data(), bytes.size());
    return;
  }
  const Words words(offset, bytes.size());
  const Owned staging = new_memory(words.bytes, mtl::storage_shared);
  if (words.bytes > std::ssize(bytes)) transfer(memory.get(), words.start, staging.get(), 0, words.bytes);
  std::memcpy(contents_of(staging) + (offset - words.start), bytes.data(), bytes.size());
  transfer(staging.get(), 0, memory.get(), words.start, words.bytes);
}

void Device::read(gpu::Buffer& buffer, int64_t offset, std::span<std::byte> bytes) {
  const Pool pool;
  const Owned& memory = static_cast<Buffer&>(buffer).memory;
  if (bytes.empty()) return;
  if (listing_.is_unified) {
    std::memmove(bytes.data(), contents_of(memory) + offset, bytes.size());
    return;
  }
  const Words words(offset, bytes.size());
  const Owned staging = new_memory(words.bytes, mtl::storage_shared);
  transfer(memory.get(), words.start, staging.get(), 0, words.bytes);
  std::memcpy(bytes.data(), contents_of(staging) + (offset - words.start), bytes.size());
}

std::unique_ptr<gpu::Kernels> Device::load(std::span<const artifact::GpuKernel> kernels, int /*capability*/) {
  return std::make_unique<Kernels>(*this, build_pipelines(*this, kernels));
}

std::vector<gpu::Listing> list() { return Roster::list(); }

gpu::Connection& connect(size_t device) { return Roster::connect(device); }

}  // namespace strop::runtime::metal
