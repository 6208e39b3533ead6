#include "runtime/drivers/cuda/device.hpp"

#include <array>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/pci_vendors.hpp"
#include "runtime/drivers/cuda/modules.hpp"

namespace strop::runtime::cuda {
namespace {

using gpu::mebibyte;

constexpr int most_parameter_bytes = 4096;

class Block final : public gpu::Buffer {
 public:
  Block(Owned<Address> memory, Owned<void*> pinned)
      : memory_(std::move(memory)), pinned_(std::move(pinned)) {}

  [[nodiscard]] std::byte* host() const override { return static_cast<std::byte*>(*pinned_); }
  [[nodiscard]] std::byte* address() const override { return std::bit_cast<std::byte*>(*memory_); }

 private:
  Owned<Address> memory_;
  Owned<void*> pinned_;
};

void check_listing(Result result) {
  if (result != Result::success) refuse(Fault::device, "CUDA cannot list its devices: {}", words_for(result));
}

int card_at(size_t ordinal) {
  int card = 0;
  check_listing(cu().cuDeviceGet(&card, static_cast<int>(ordinal)));
  return card;
}

// It makes no context, which would take a part of a second and hundreds of megabytes on each card.
gpu::Listing describe(size_t ordinal) {
  const int card = card_at(ordinal);
  const auto ask = [card](DeviceAttribute attribute) {
    int value = 0;
    check_listing(cu().cuDeviceGetAttribute(&value, attribute, card));
    return value;
  };
  std::array<char, 256> name{};
  check_listing(cu().cuDeviceGetName(name.data(), static_cast<int>(name.size() - 1), card));
  size_t memory = 0;
  check_listing(cu().cuDeviceTotalMem_v2(&memory, card));
  const int capability = ask(DeviceAttribute::capability_major) * 10 + ask(DeviceAttribute::capability_minor);
  gpu::Listing listing{.identity = {.api = Api::cuda,
                                    .vendor = "NVIDIA",
                                    .vendor_id = pci::nvidia,
                                    .name = name.data(),
                                    .limits = {.group_size = ask(DeviceAttribute::group_size),
                                               .shared_bytes = ask(DeviceAttribute::shared_bytes),
                                               .buffer_bytes = INT32_MAX,
                                               .buffers = most_parameter_bytes / int{sizeof(Address)},
                                               .has_i64 = true,
                                               .has_f64 = true,
                                               .has_f16 = true,
                                               .capability = capability,
                                               .has_dot_products = true},
                                    .units = ask(DeviceAttribute::multiprocessors),
                                    .subgroup = 32},
                       .driver = show_version(cu().version),
                       .memory_bytes = static_cast<int64_t>(memory),
                       .is_unified = ask(DeviceAttribute::integrated) != 0};
  if (capability < turing) {
    listing.obstacle = format(
        "{} has compute capability {}, and Strop's CUDA kernels need {}; use it through vulkan or opencl",
        name.data(), gpu::show_capability(capability), gpu::show_capability(turing));
  }
  return listing;
}

}  // namespace

Device::Device(size_t ordinal)
    : listing_(describe(ordinal)), name_(format("cuda:{} ({})", ordinal, listing_.identity.name)) {
  check(cu().cuDevicePrimaryCtxRetain(&context_, card_at(ordinal)), "open its context");
  const Current current = enter();
  transfers_ = make_stream();
}

Current Device::enter() const {
  cu().fork_guard.check();
  return Current(context_);
}

void Device::fail(Result result, std::string_view what) const {
  if (result != Result::out_of_memory)
    refuse(Fault::device, "{} failed to {}: {}", name_, what, words_for(result));
  const std::optional<int64_t> free = context_ != nullptr ? free_bytes() : std::nullopt;
  refuse(
      Fault::device,
      "{} has too little memory to {}{}. Free other models, contexts or programs that use it, or compile for "
      "smaller sizes or narrower ranges",
      name_, what,
      free ? format(": {} of its {} MiB are free", *free / mebibyte, listing_.memory_bytes / mebibyte) : "");
}

std::optional<int64_t> Device::free_bytes() const {
  const Current current = enter();
  size_t free = 0;
  size_t total = 0;
  // Memory that is shared with the host counts as used while it only caches files.
  if (listing_.is_unified || cu().cuMemGetInfo_v2(&free, &total) != Result::success) return std::nullopt;
  return static_cast<int64_t>(free);
}

std::optional<int> Device::device_of(const void* address) const {
  const Current current = enter();
  Memory memory = Memory::unknown;
  int ordinal = 0;
  std::array questions{PointerAttribute::memory, PointerAttribute::ordinal};
  std::array<void*, 2> answers{&memory, &ordinal};
  check(cu().cuPointerGetAttributes(questions.size(), questions.data(), answers.data(),
                                    reinterpret_cast<Address>(address)),
        "look up an address");
  return memory == Memory::device ? std::optional(ordinal) : std::nullopt;
}

bool Device::is_captured(gpu::Stream stream) const {
  if (stream == nullptr) return false;  // the default stream cannot be
  const Current current = enter();
  int status = 0;
  check(cu().cuStreamIsCapturing(static_cast<Stream>(stream), &status), "look at the caller's stream");
  return status != 0;
}

Owned<Stream> Device::make_stream() const {
  return make("create a stream", cu().cuStreamDestroy_v2, cu().cuStreamCreate, stream_non_blocking);
}

Owned<Event> Device::make_event(unsigned flags) const {
  return make("create an event", cu().cuEventDestroy_v2, cu().cuEventCreate, flags);
}

Owned<void*> Device::pin(size_t bytes) const {
  void* memory = nullptr;
  const Result result = cu().cuMemHostAlloc(&memory, bytes, 0);
  if (result == Result::out_of_memory) {
    refuse(Fault::device,
           "{} needs {} MiB of pinned host memory, and the host has too little. Free some, or compile for "
           "smaller inputs and outputs",
           name_, ceil_divide(static_cast<int64_t>(bytes), mebibyte));
  }
  check(result, "pin host memory");
  return {context_, memory, cu().cuMemFreeHost};
}

std::unique_ptr<gpu::Buffer> Device::allocate(int64_t bytes, artifact::Residence residence) {
  const Current current = enter();
  const auto size = static_cast<size_t>(bytes);
  Owned<Address> memory = make(format("allocate {} MiB", ceil_divide(bytes, mebibyte)), cu().cuMemFree_v2,
                               cu().cuMemAlloc_v2, size);
  if (residence != artifact::Residence::weights) {
    check(cu().cuMemsetD8Async(*memory, 0, size, *transfers_), "clear memory");
    check(cu().cuStreamSynchronize(*transfers_), "clear memory");
  }
  return std::make_unique<Block>(std::move(memory),
                                 residence == artifact::Residence::exchange ? pin(size) : Owned<void*>());
}

void Device::write(gpu::Buffer& buffer, int64_t offset, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const Current current = enter();
  check(cu().cuMemcpyHtoDAsync_v2(address_of(buffer, offset), bytes.data(), bytes.size(), *transfers_),
        "write memory");
  check(cu().cuStreamSynchronize(*transfers_), "write memory");
}

void Device::read(gpu::Buffer& buffer, int64_t offset, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const Current current = enter();
  check(cu().cuMemcpyDtoHAsync_v2(bytes.data(), address_of(buffer, offset), bytes.size(), *transfers_),
        "read memory");
  check(cu().cuStreamSynchronize(*transfers_), "read memory");
}

std::unique_ptr<gpu::Kernels> Device::load(std::span<const artifact::GpuKernel> kernels, int capability) {
  return std::make_unique<Modules>(*this, kernels, capability);
}

// In CUDA's own order, so that `cuda:1` is the card that other libraries call so.
std::vector<gpu::Listing> list() {
  cu().fork_guard.check();
  int count = 0;
  check_listing(cu().cuDeviceGetCount(&count));
  std::vector<gpu::Listing> listings;
  while (std::ssize(listings) < count) listings.push_back(describe(listings.size()));
  return listings;
}

gpu::Connection& connect(size_t device) {
  cu().fork_guard.check();
  return gpu::lasting_connection<Device>(device, device);
}

}  // namespace strop::runtime::cuda
