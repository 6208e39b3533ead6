#include "base/bytes.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/process.hpp"

namespace strop {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t huge_page = size_t{2} << 20U;

[[noreturn]] void out_of_memory(size_t size) {
  refuse(Fault::system, "out of memory: {} bytes could not be allocated", size);
}

// Huge pages spare the kernels a page walk for every 4 KB of weights or activations.
Bytes allocate_pages(size_t size, int flags) {
  const size_t mapped = size + 2 * huge_page;
  if (mapped < size) out_of_memory(size);
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (start == MAP_FAILED) out_of_memory(size);
  std::shared_ptr<void> owner(start, [mapped](void* pages) { munmap(pages, mapped); });
  size_t space = mapped;
  std::align(huge_page, size, start, space);
#ifdef MADV_HUGEPAGE
  madvise(start, (size + huge_page / 2) / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return {std::move(owner), {static_cast<const std::byte*>(start), size}};
}

}  // namespace

Bytes Bytes::allocate(size_t size) {
  if (size >= huge_page / 2) return allocate_pages(size, 0);
  std::shared_ptr<void> owner(std::aligned_alloc(cache_line, (size / cache_line + 1) * cache_line),
                              std::free);
  if (!owner) out_of_memory(size);
  std::memset(owner.get(), 0, size);
  return {owner, {static_cast<const std::byte*>(owner.get()), size}};
}

Bytes Bytes::reserve(size_t size) {
  return size < huge_page ? allocate(size) : allocate_pages(size, MAP_NORESERVE);
}

void Bytes::release_pages() const {
  const size_t page = page_bytes();
  if (backing_ != Backing::read_only_file || size() < page) return;
  const size_t before = reinterpret_cast<uintptr_t>(data()) % page;
  madvise(writable() - before, before + size(), MADV_DONTNEED);
}

Bytes Bytes::copy_of(std::span<const std::byte> range) {
  Bytes copy = allocate(range.size());
  std::ranges::copy(range, copy.writable());
  return copy;
}

}  // namespace strop
