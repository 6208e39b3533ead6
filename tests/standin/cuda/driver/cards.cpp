// Devices, contexts and errors.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <sstream>

#include "standin/cuda/driver/driver.hpp"

namespace strop::standin {
namespace {

struct Rejection {
  Result result;
};

struct Machine {
  std::mutex mutex;
  bool is_initialized = false;
  std::vector<Card> cards;
  std::string loss;  // why the device was lost
};

Machine& machine = *new Machine;  // it serves destructors that run after `exit`

// A plain array, for the same reason.
thread_local Card* contexts[16];
thread_local size_t context_count = 0;

Result answer(const std::function<void()>& body) {
  const std::scoped_lock lock(machine.mutex);
  try {
    body();
    return Result::success;
  } catch (const Rejection& rejection) {
    return rejection.result;
  } catch (const std::bad_alloc&) {
    return Result::out_of_memory;
  }
}

Card& card_at(int ordinal) {
  if (!machine.is_initialized) reject(Result::not_initialized);
  if (ordinal < 0 || ordinal >= std::ssize(machine.cards)) reject(Result::invalid_device);
  return machine.cards[static_cast<size_t>(ordinal)];
}

void find_cards() {
  const char* listed = std::getenv("STROP_STANDIN_CARDS");
  std::istringstream capabilities(listed != nullptr ? listed : "90");
  const auto bytes = static_cast<size_t>(setting("MEMORY", int64_t{8} << 30U));
  const auto taken = static_cast<size_t>(setting("TAKEN", 0));
  for (std::string each; std::getline(capabilities, each, ',');)
    machine.cards.push_back({static_cast<int>(machine.cards.size()), std::stoi(each), bytes, taken});
}

int attribute_of(const Card& card, int attribute) {
  switch (attribute) {
    case 1: return 1024;  // items in a group
    case 16: return static_cast<int>(setting("UNITS", 132));
    case 18: return 0;  // whether it is integrated
    case 75: return card.capability / 10;
    case 76: return card.capability % 10;
    case 97: return card.most_shared_bytes();
    default: reject(Result::invalid_value, format("the stand-in lacks the device attribute {}", attribute));
  }
}

Result describe(Result result, bool in_words, const char** text) {
  using enum Result;
  static const auto& known = *new std::map<Result, std::pair<const char*, const char*>>{
      {success, {"CUDA_SUCCESS", "no error"}},
      {invalid_value, {"CUDA_ERROR_INVALID_VALUE", "invalid argument"}},
      {out_of_memory, {"CUDA_ERROR_OUT_OF_MEMORY", "out of memory"}},
      {not_initialized, {"CUDA_ERROR_NOT_INITIALIZED", "cuInit has not been called"}},
      {no_device, {"CUDA_ERROR_NO_DEVICE", "there is no card"}},
      {invalid_device, {"CUDA_ERROR_INVALID_DEVICE", "there is no such card"}},
      {invalid_image, {"CUDA_ERROR_INVALID_IMAGE", "the code is not the stand-in NVRTC's"}},
      {invalid_context, {"CUDA_ERROR_INVALID_CONTEXT", "no context is current"}},
      {no_binary_for_gpu, {"CUDA_ERROR_NO_BINARY_FOR_GPU", "the code is for another architecture"}},
      {unsupported_ptx_version, {"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the PTX is newer than the driver"}},
      {invalid_handle, {"CUDA_ERROR_INVALID_HANDLE", "invalid handle"}},
      {not_found, {"CUDA_ERROR_NOT_FOUND", "there is no such symbol"}},
      {not_ready, {"CUDA_ERROR_NOT_READY", "not ready"}},
      {illegal_address, {"CUDA_ERROR_ILLEGAL_ADDRESS", "a kernel has failed"}},
      {system_driver_mismatch,
       {"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "the kernel's module is another version"}}};
  return answer([&] {
    *text = nullptr;
    if (!known.contains(result)) reject(invalid_value);
    *text = in_words ? known.at(result).second : known.at(result).first;
    if (in_words && result == illegal_address && !machine.loss.empty()) *text = machine.loss.c_str();
  });
}

}  // namespace

void reject(Result result, const std::string& reason) {
  if (!reason.empty()) std::fprintf(stderr, "CUDA stand-in: %s\n", reason.c_str());
  throw Rejection{result};
}

void lose_device(const std::string& reason) {
  machine.loss = reason;
  reject(Result::illegal_address);
}

Result in_context(const std::function<void()>& body) {
  return answer([&] {
    if (context_count == 0) reject(Result::invalid_context);
    if (!machine.loss.empty()) reject(Result::illegal_address);
    body();
  });
}

int64_t setting(std::string_view name, int64_t otherwise) {
  const char* value = std::getenv(format("STROP_STANDIN_{}", name).c_str());
  return value != nullptr ? std::stoll(value) : otherwise;
}

int Card::most_shared_bytes() const {
  if (capability < 80) return 64 << 10;
  if (capability == 80 || capability == 87) return 163 << 10;
  return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
}

Card& current_card() { return *contexts[context_count - 1]; }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuInit(unsigned /*flags*/) {
  return answer([] {
    if (const int64_t error = setting("INIT_ERROR", 0)) reject(static_cast<Result>(error));
    if (!machine.is_initialized) find_cards();
    if (machine.cards.empty()) reject(Result::no_device);
    machine.is_initialized = true;
  });
}

Result cuDriverGetVersion(int* version) {
  return answer([&] { *version = static_cast<int>(setting("VERSION", 13000)); });
}

Result cuGetErrorName(Result result, const char** name) { return describe(result, false, name); }
Result cuGetErrorString(Result result, const char** words) { return describe(result, true, words); }

Result cuDeviceGetCount(int* count) {
  return answer([&] {
    card_at(0);
    *count = static_cast<int>(machine.cards.size());
  });
}

Result cuDeviceGet(int* device, int ordinal) {
  return answer([&] { *device = card_at(ordinal).ordinal; });
}

Result cuDeviceGetName(char* name, int size, int device) {
  return answer([&] {
    std::snprintf(name, static_cast<size_t>(size), "NVIDIA stand-in sm_%d", card_at(device).capability);
  });
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return answer([&] { *bytes = card_at(device).total_bytes; });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return answer([&] { *value = attribute_of(card_at(device), attribute); });
}

Result cuDevicePrimaryCtxRetain(Card** context, int device) {
  return answer([&] { *context = &card_at(device); });
}

Result cuCtxPushCurrent_v2(Card* context) {
  return answer([&] {
    require(context != nullptr && context_count < std::size(contexts), "a context is null, or never popped");
    contexts[context_count++] = context;
  });
}

Result cuCtxPopCurrent_v2(Card** context) {
  return answer([&] {
    if (context_count == 0) reject(Result::invalid_context);
    if (context != nullptr) *context = &current_card();
    --context_count;
  });
}

Result cuCtxGetCurrent(Card** context) {
  return answer([&] { *context = context_count > 0 ? &current_card() : nullptr; });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace strop::standin
