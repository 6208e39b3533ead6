#include "compile/segments.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"

namespace strop::compile {

using artifact::Argument;
using artifact::Space;

Argument Segments::add(int64_t bytes, std::function<void(const Bytes&)> fill) {
  constexpr int64_t alignment = 64;
  pending_.push_back({static_cast<size_t>(size_), static_cast<size_t>(bytes), std::move(fill)});
  size_ = checked_add(size_, round_up(bytes, alignment));
  return {Space::segment, static_cast<uint32_t>(first_ + pending_.size() - 1), 0, bytes};
}

Argument Segments::add(const Bytes& constant) {
  const auto [found, is_new] = constants_.try_emplace({constant.data(), constant.size()});
  if (is_new) {
    found->second = add(std::ssize(constant), [constant](const Bytes& segment) {
      std::ranges::copy(constant.span(), segment.writable());
    });
  }
  return found->second;
}

Argument Segments::add(const generate::PackedConstants& constants) {
  return add(checked_multiply(constants.elements, sizeof(float)), [&constants](const Bytes& segment) {
    constants.packer({reinterpret_cast<float*>(segment.writable()), segment.size() / sizeof(float)});
  });
}

void Segments::allocate() {
  const Bytes block = Bytes::allocate(static_cast<size_t>(size_));
  for (const Pending& segment : pending_) segments_.push_back(block.slice(segment.offset, segment.bytes));
}

}  // namespace strop::compile
