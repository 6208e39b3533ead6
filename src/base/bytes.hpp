#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/error.hpp"

namespace strop {

/// A range of memory that keeps its owner (an allocation or a mapped file) alive. Copies share the memory.
class Bytes {
 public:
  Bytes() = default;
  enum class Backing : uint8_t { memory, read_only_file };

  Bytes(std::shared_ptr<const void> owner, std::span<const std::byte> range,
        Backing backing = Backing::memory)
      : owner_(std::move(owner)), range_(range), backing_(backing) {}

  /// Zeroed memory aligned to 64 bytes. Large blocks ask for huge pages.
  static Bytes allocate(size_t size);
  /// The same for memory that is planned at a bound. It may exceed the machine's: only what is touched
  /// counts.
  static Bytes reserve(size_t size);
  static Bytes copy_of(std::span<const std::byte> range);
  static Bytes copy_of(std::string_view text) { return copy_of(std::as_bytes(std::span(text))); }

  [[nodiscard]] const std::byte* data() const { return range_.data(); }
  [[nodiscard]] size_t size() const { return range_.size(); }
  [[nodiscard]] std::span<const std::byte> span() const { return range_; }
  [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
  /// For whoever fills memory that came from `allocate`, before it is shared.
  [[nodiscard]] std::byte* writable() const { return const_cast<std::byte*>(data()); }

  [[nodiscard]] Bytes slice(size_t offset, size_t length) const {
    ensure(offset <= size() && length <= size() - offset, "a slice lies outside its bytes");
    return {owner_, range_.subspan(offset, length), backing_};
  }

  /// Takes a mapped file's pages out of the process's memory. They come back if they are read again.
  void release_pages() const;

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> range_;
  Backing backing_ = Backing::memory;
};

}  // namespace strop
