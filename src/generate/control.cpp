#include "generate/control.hpp"

#include <algorithm>
#include <utility>

#include "generate/cpu/loops.hpp"
#include "generate/gpu/work.hpp"

namespace strop::generate {
namespace {

// Eight-byte elements go as two words, which every device has.
void copy_on_gpu(Builder& b, const TensorType& type, const Index& offset, int64_t room, const Gpu& gpu) {
  const int64_t words = std::max<int64_t>(size_of(type.dtype) / 4, 1);
  const DType dtype = words > 1 ? DType::u32 : type.dtype;
  const Buffer from = b.argument(kernel::Memory::input, dtype, largest_byte_count(type) / size_of(dtype));
  const Buffer to = b.argument(kernel::Memory::output, dtype, room * words);
  const Index count = element_count(type.shape) * words;
  const int lanes = std::min(gpu::lanes_dividing(count), gpu::lanes_dividing(offset * words));
  gpu::for_each_item(b, gpu, {count / lanes}, [&](const Coordinates& at) {
    b.store(to, offset * words + at[0] * lanes, b.load(from, at[0] * lanes, lanes));
  });
}

}  // namespace

kernel::Kernel copying_kernel(const TensorType& type, const Index& offset, int64_t room, const Target& target,
                              const std::vector<Index>& symbols) {
  Builder b(symbols);
  if (target.gpu) {
    copy_on_gpu(b, type, offset, room, *target.gpu);
    return std::move(b).finish();
  }
  const int lanes = target.vector_bytes / static_cast<int>(size_of(type.dtype));
  const Index count = element_count(type.shape);
  const Buffer from =
      b.argument(kernel::Memory::input, type.dtype, largest_byte_count(type) / size_of(type.dtype));
  const Buffer to = b.argument(kernel::Memory::output, type.dtype, room);
  const Index vectors = ceil_divide(count, lanes);
  const int64_t most = planned(vectors);
  const Index tasks = min(vectors, cpu::task_count(static_cast<double>(most), most));
  cpu::for_pieces(
      b, count, lanes, cpu::share(vectors, tasks, b.tasks(tasks)),
      [&](const Index& start, int size) { b.store(to, offset + start, b.load(from, start, size)); });
  return std::move(b).finish();
}

kernel::Kernel assigning_kernel(const std::vector<graph::SizeAssignment>& assignments,
                                const std::vector<std::string>& sources, const Target& target,
                                const std::vector<Index>& symbols) {
  Builder b(symbols);
  if (target.gpu) b.items(1);
  // A kernel sees the symbols as they were when it began, whatever it sets.
  for (const auto& [symbol, value] : assignments) {
    set_size(b, symbol, b.index_value(DType::i64, value), failing_as(b, sources));
  }
  return std::move(b).finish();
}

}  // namespace strop::generate
