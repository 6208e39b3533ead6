// What the GPU drivers share.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "runtime/drivers/gpu.hpp"

namespace strop::runtime::gpu {

inline constexpr int64_t mebibyte = 1 << 20;

/// For a list of extensions, with spaces between them.
inline bool has_word(std::string_view words, std::string_view word) {
  return format(" {} ", words).find(format(" {} ", word)) != std::string::npos;
}

/// Whether commands with these ranges must run one after the other.
inline bool conflict(std::span<const Range> first, std::span<const Range> second) {
  const auto clash = [](const Range& a, const Range& b) {
    return a.buffer == b.buffer && (a.written || b.written) && a.offset < b.offset + b.bytes &&
           b.offset < a.offset + a.bytes;
  };
  return std::ranges::find_first_of(first, second, clash) != first.end();
}

/// A driver knows a kernel only by its number. Whoever has the plan tells the user its name.
class RejectedKernel : public Error {
 public:
  RejectedKernel(const std::string& device, size_t number, const std::string& reason)
      : Error(Fault::device, format("{} rejected kernel {}: {}", device, number, reason)),
        number_(number),
        device_letters_(device.size()),
        reason_letters_(reason.size()) {}

  [[nodiscard]] size_t number() const { return number_; }
  [[noreturn]] void refuse_as(const std::string& name) const {
    const std::string_view words = what();
    refuse(fault(), "{} rejected kernel '{}': {}", words.substr(0, device_letters_), name,
           words.substr(words.size() - reason_letters_));
  }

 private:
  size_t number_;
  size_t device_letters_;
  size_t reason_letters_;
};

/// As NVIDIA writes it: `8.6`.
inline std::string show_capability(int capability) {
  return format("{}.{}", capability / 10, capability % 10);
}

/// The variable lets a machine without a discrete card test the copies that one needs.
inline bool may_unify_memory() { return std::getenv("STROP_SEPARATE_MEMORY") == nullptr; }

/// A driver may hold commands back until it is flushed, which takes time. This starts the device early, and
/// then feeds it less and less often as the host gets ahead.
inline bool is_time_to_flush(size_t queued) { return queued >= 4 && std::has_single_bit(queued + 4); }

/// How long the host may poll for the end of a run, since being woken is a large part of a short one. A
/// device that shares the host's memory also shares its cores or its power, so there the host sleeps at once.
inline std::chrono::milliseconds longest_poll(const Listing& listing) {
  return std::chrono::milliseconds(listing.identity.is_software || listing.is_unified ? 0 : 5);
}

/// A device that is not yet opened, with what its API knows it by.
template <class Handle>
struct Found {
  Handle handle{};
  Listing listing;
};

/// Keeps `devices` in the order of `rank`, and those of one rank in the order in which they came.
template <class Item, class Rank>
void insert_by_rank(std::vector<Item>& devices, Item device, const Rank& rank) {
  const auto place = std::ranges::upper_bound(devices, rank(device), {}, rank);
  devices.insert(place, std::move(device));
}

/// The usual order: cards, then devices that share the host's memory, then software.
template <class Handle>
void insert_cards_first(std::vector<Found<Handle>>& devices, Found<Handle> device) {
  insert_by_rank(devices, std::move(device), [](const Found<Handle>& each) {
    return std::pair(each.listing.identity.is_software, each.listing.is_unified);
  });
}

/// Opens a driver's device at its first use. It is never closed: by the time that static objects end, the
/// driver's own may have.
template <class Device, class... Arguments>
Connection& lasting_connection(size_t device, const Arguments&... arguments) {
  static std::mutex mutex;
  static auto& opened = *new std::map<size_t, Device>;
  const std::scoped_lock lock(mutex);
  return opened.try_emplace(device, arguments...).first->second;
}

/// `list` and `connect` of a driver whose `Device` is made of a handle and a listing. `FindAll` is called
/// until it has once succeeded.
template <class Device, class Handle, std::vector<Found<Handle>> (*FindAll)()>
class Roster {
 public:
  static std::vector<Listing> list() {
    std::vector<Listing> listings;
    for (const Found<Handle>& each : found()) listings.push_back(each.listing);
    return listings;
  }

  static Connection& connect(size_t device) {
    const Found<Handle>& chosen = found().at(device);
    return lasting_connection<Device>(device, chosen.handle, chosen.listing);
  }

 private:
  // Never destroyed, since connections may refer to it.
  static const std::vector<Found<Handle>>& found() {
    static const auto& all = *new std::vector<Found<Handle>>(FindAll());
    return all;
  }
};

/// A forked child has none of a driver's threads, and could wait for them for ever.
class ForkGuard {
 public:
  explicit ForkGuard(const char* api) : api_(api) {}
  [[nodiscard]] bool has_forked() const { return forks() != forks_; }
  void check() const {
    if (!has_forked()) return;
    refuse(
        Fault::device,
        "{} was opened before this process was forked, and works only in the parent. Fork before the first "
        "use of a GPU, or start processes with 'spawn'",
        api_);
  }

 private:
  // Counted, since asking for the process's id is a system call, and every run asks.
  static int forks() {
    static int count = 0;
    [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++count; });
    return count;
  }

  const char* api_;
  int forks_ = forks();
};

}  // namespace strop::runtime::gpu
