// A large GPU lowers its clock by the power that it draws, and that follows the bits which change. So there
// the probes are the inner loops of products, on operands that look random.
#include "generate/probes.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "generate/generate.hpp"
#include "kernel/builder.hpp"
#include "kernel/instructions.hpp"

namespace strop::generate {
namespace {

using kernel::Buffer;
using kernel::Register;
using kernel::Value;

// What all probes begin and end with. A worker is a task on a CPU, and an item on a GPU.
class ProbeBuilder {
 public:
  ProbeBuilder(int64_t tasks, int items, int64_t own_elements, kernel::Repertoire repertoire = {})
      : b({}, std::move(repertoire)),
        item(items > 0 ? b.items(items) : 0),
        task(b.tasks(tasks)),
        items_(std::max(items, 1)),
        settings_(b.argument(kernel::Memory::input, DType::i32, sizeof(ProbeSettings) / sizeof(int32_t))),
        own_(b.argument(kernel::Memory::output, DType::f32, own_elements)),
        own_elements_(own_elements) {}

  [[nodiscard]] Buffer own() const { return own_; }
  [[nodiscard]] Index worker() const { return task * items_ + item; }

  Index setting(int position, int64_t most = most_probe_rounds) {
    return b.index_of(b.load(settings_, position, 1), {0, most});
  }

  // The bits of two f16, or of one f32, of either sign. An f16 is from an eighth to 2 in size, and an f32
  // from a half to 1, with which a chain of multiply-adds stays finite.
  Value noise(const Index& position, bool is_of_halves) {
    const auto word = [&](double number) { return b.literal({DType::u32, 1}, number); };
    Value bits = b.multiply(b.index_value(DType::u32, position + 1), word(2654435761.0));
    bits = b.apply(ScalarOp::bit_xor, {bits, b.shift_left(bits, 13)});
    bits = b.apply(ScalarOp::bit_and, {bits, word(is_of_halves ? 0x8fff8fff : 0x807fffff)});
    return b.apply(ScalarOp::bit_or, {bits, word(is_of_halves ? 0x30003000 : 0x3f000000)});
  }
  Value noise(const Index& position, bool is_of_halves, int lanes) {
    std::vector<Value> words;
    for (int lane = 0; lane < lanes; ++lane) words.push_back(noise(position * lanes + lane, is_of_halves));
    return b.pack(std::move(words));
  }

  // The caller adds the barrier.
  Buffer shared_noise(int64_t words, bool is_of_halves) {
    const Buffer shared = b.shared(DType::u32, words, 16);
    b.loop(words / items_, [&](const Index& turn) {
      b.store(shared, turn * items_ + item, noise(turn * items_ + item, is_of_halves));
    });
    return shared;
  }

  std::vector<Register> zeros(int count, int lanes) {
    std::vector<Register> sums;
    for (int i = 0; i < count; ++i) sums.push_back(b.declare(b.literal({DType::f32, lanes}, 0)));
    return sums;
  }

  // So that no compiler finds the work needless.
  void keep(const std::vector<Register>& sums, const Index& place) {
    Value total = b.read(sums[0]);
    for (size_t i = 1; i < sums.size(); ++i) total = b.add(total, b.read(sums[i]));
    b.store(own_, place, total.type.dtype == DType::f32 ? total : b.reinterpret(total, DType::f32));
  }
  void keep(const std::vector<Register>& sums) { keep(sums, worker() * sums[0].type.lanes); }

  Probe finish(int64_t work) && {
    return {std::move(b).finish(), own_elements_ * 4, static_cast<double>(work)};
  }

  kernel::Builder b;
  const Index item;
  const Index task;

 private:
  int items_;
  Buffer settings_;
  Buffer own_;
  int64_t own_elements_;
};

constexpr int gpu_lanes = 4;

int probe_items(const Gpu& gpu) { return std::min(256, gpu.limits.group_size); }
// Several waves on any device, also where its driver does not tell its size.
int64_t probe_groups(const Gpu& gpu) { return std::max(int64_t{gpu.units} * 8, int64_t{64}); }

// Each sum feeds only itself, so enough of them hide the latency, and none of it can leave the loop.
Probe chains(int64_t tasks, int items, int count, int lanes) {
  constexpr int steps = 8;
  const int64_t workers = tasks * std::max(items, 1);
  ProbeBuilder p(tasks, items, workers * lanes);
  kernel::Builder& b = p.b;
  const auto number = [&](const Index& seed) {
    const Index position = p.worker() * (count + 1) + seed;
    // A GPU's compiler would compute equal lanes once.
    return b.reinterpret(
        items > 0 ? p.noise(position, false, lanes) : b.splat(p.noise(position, false), lanes), DType::f32);
  };
  const Value factor = number(count);
  std::vector<Register> sums;
  for (int i = 0; i < count; ++i) sums.push_back(b.declare(number(i)));
  b.loop(p.setting(0), [&](const Index& /*round*/) {
    for (int step = 0; step < steps; ++step) {
      for (const Register sum : sums) b.assign(sum, b.multiply_add(b.read(sum), factor, factor));
    }
  });
  p.keep(sums);
  return std::move(p).finish(workers * 2 * steps * count * lanes);
}

// Each item has 8 × 8 sums, as in the best products in f32.
Probe outer_products(const Gpu& gpu) {
  constexpr int side = 16;
  constexpr int items = side * side;
  constexpr int width = 2 * side * gpu_lanes;
  constexpr int steps = 8;
  const int64_t groups = probe_groups(gpu);
  ProbeBuilder p(groups, items, groups * items * gpu_lanes);
  kernel::Builder& b = p.b;
  const Buffer shared = p.shared_noise(int64_t{4} * steps * width, false);
  const std::vector<Register> sums = p.zeros(side, gpu_lanes);
  b.loop(p.setting(0), [&](const Index& round) {
    b.barrier();
    for (int step = 0; step < steps; ++step) {
      const auto four = [&](int operand, int half, const Index& position) {
        const Index line = (round % 2 * steps + step) * 2 + operand;
        return b.reinterpret(b.load(shared, line * width + (half * side + position) * gpu_lanes, gpu_lanes),
                             DType::f32);
      };
      const std::array lefts{four(0, 0, p.item / side), four(0, 1, p.item / side)};
      const std::array rights{four(1, 0, p.item % side), four(1, 1, p.item % side)};
      for (int i = 0; const Register sum : sums) {
        const Value left = b.splat(b.part(lefts.at(i / 8), i / 2 % gpu_lanes, 1), gpu_lanes);
        b.assign(sum, b.multiply_add(left, rights.at(i++ % 2), b.read(sum)));
      }
    }
  });
  p.keep(sums);
  return std::move(p).finish(groups * items * 2 * steps * side * gpu_lanes);
}

// Two warpgroups, each with 64 × 256 sums, and a ring of stages. Unfed, they run a sixth faster than when
// the operands stream from the second cache, as here: as much of them as where two groups share their left.
Probe warpgroup_products(const Gpu& gpu, kernel::Factor factor) {
  constexpr int items = 2 * kernel::warpgroup_size;
  constexpr int64_t rows = 128;
  constexpr int columns = 256;
  constexpr int words = 32;
  constexpr int stages = 4;
  constexpr int64_t stage_words = (rows + columns) * words;
  constexpr int64_t turn_words = int64_t{items} * gpu_lanes;
  constexpr int64_t streamed = (rows / 2 + columns) * words;
  const bool is_f16 = factor == kernel::Factor::f16;
  ProbeBuilder p(gpu.units, items, gpu.units * (turn_words + stages * stage_words));
  kernel::Builder& b = p.b;
  const Buffer shared = b.shared(DType::u32, stages * stage_words, 1024);
  const Index source = gpu.units * turn_words + p.task * (stages * stage_words);
  const auto place = [&](const Index& stage, int64_t word) {
    return stage * stage_words + word + p.item * gpu_lanes;
  };
  for (int stage = 0; stage < stages; ++stage) {
    for (int64_t word = 0; word < stage_words; word += turn_words) {
      const Value bits = p.noise(place(stage, word), is_f16, gpu_lanes);
      b.store(shared, place(stage, word), bits);
      if (word < streamed) b.store(p.own(), source + place(stage, word), b.reinterpret(bits, DType::f32));
    }
  }
  kernel::fence_device(b);
  const std::vector<Register> sums = p.zeros(columns / 8, gpu_lanes);
  const Index own_rows = p.item / kernel::warpgroup_size * (rows / 2) * words;
  b.loop(p.setting(0), [&](const Index& round) {
    kernel::await_copies(b, 1);
    kernel::publish_shared(b);
    b.barrier();
    const Index stage = round % stages * stage_words;
    kernel::begin_tiles(b, sums);
    for (int word = 0; word < words; word += 8) {
      kernel::multiply_tiles(b, factor, {shared, stage + own_rows + word},
                             {shared, stage + rows * words + word}, words, sums);
    }
    kernel::commit_tiles(b);
    for (int64_t word = 0; word < streamed; word += turn_words) {
      const Index ahead = place((round + 2) % stages, word);
      kernel::copy_async(b, {shared, ahead}, {p.own(), source + ahead}, 4 * gpu_lanes);
    }
    kernel::commit_copies(b);
    kernel::await_tiles(b, 1, sums);
  });
  kernel::await_copies(b, 0);
  kernel::await_tiles(b, 0, sums);
  p.keep(sums);
  return std::move(p).finish(2 * rows * columns * words * (is_f16 ? 2 : 1) * gpu.units);
}

Probe warp_products(const Gpu& gpu, kernel::Factor factor) {
  constexpr int side = 4;
  constexpr int64_t multiplies_of_words = int64_t{16} * 8 * 8;
  const bool is_f16 = factor == kernel::Factor::f16;
  const int64_t workers = probe_groups(gpu) * probe_items(gpu);
  ProbeBuilder p(probe_groups(gpu), probe_items(gpu), workers * gpu_lanes);
  std::vector<Value> lefts;
  std::vector<Value> rights;
  for (int i = 0; i < side; ++i) {
    lefts.push_back(p.noise(p.item * side + i, is_f16, 4));
    rights.push_back(p.noise(p.item * side + i, is_f16, 2));
  }
  const std::vector<Register> sums = p.zeros(side * side, gpu_lanes);
  p.b.loop(p.setting(0), [&](const Index& /*round*/) {
    for (size_t i = 0; i < sums.size(); ++i)
      kernel::multiply_fragments(p.b, factor, lefts[i / side], rights[i % side], sums[i]);
  });
  p.keep(sums);
  return std::move(p).finish(workers / kernel::warp_size * side * side * 2 * multiplies_of_words *
                             (is_f16 ? 2 : 1));
}

Probe cooperative_products(const Gpu& gpu) {
  using kernel::matrix_lanes;
  using kernel::matrix_side;
  constexpr int teams = 4;
  constexpr int items = teams * matrix_team;
  constexpr int side = 3;
  constexpr int64_t words = matrix_lanes / 2;
  const int64_t groups = 2 * probe_groups(gpu);
  ProbeBuilder p(groups, items, groups * items);
  kernel::Builder& b = p.b;
  const Buffer shared = p.shared_noise(int64_t{teams} * matrix_lanes, true);
  b.barrier();
  std::vector<Value> operands;
  for (int i = 0; i < 2 * side; ++i)
    operands.push_back(b.load_matrix(shared, i * words, matrix_side / 2, i >= side));
  const std::vector<Register> sums = p.zeros(side * side, matrix_lanes);
  b.loop(p.setting(0), [&](const Index& /*round*/) {
    for (size_t i = 0; i < sums.size(); ++i)
      b.assign(sums[i], b.multiply_add(operands[i / side], operands[side + i % side], b.read(sums[i])));
  });
  std::vector<Register> kept;
  for (const Register sum : sums) {
    b.barrier();
    b.store_matrix(shared, p.item / matrix_team * matrix_lanes, matrix_side, b.read(sum));
    b.barrier();
    kept.push_back(
        b.declare(b.reinterpret(b.load(shared, p.item * (matrix_lanes / matrix_team), 1), DType::f32)));
  }
  p.keep(kept);
  return std::move(p).finish(groups * teams * side * side * 2 * matrix_lanes * matrix_side);
}

}  // namespace

Probe arithmetic_probe(const Target& target, int threads) {
  if (!target.gpu) return chains(threads, 0, target.vector_registers - 2, target.vector_bytes / 4);
  const Gpu& gpu = *target.gpu;
  if (gpu.has_fast_shared && gpu.registers_per_item >= 128 && gpu.limits.group_size >= 256)
    return outer_products(gpu);
  return chains(probe_groups(gpu), probe_items(gpu), 8, gpu_lanes);
}

// Each sum is also its own operand, so that no product can leave the loop.
Probe integer_probe(const Target& target, int threads, kernel::Primitive dot) {
  constexpr int steps = 8;
  const int items = target.gpu ? probe_items(*target.gpu) : 0;
  const int64_t tasks = target.gpu ? probe_groups(*target.gpu) : threads;
  const int lanes = target.gpu ? gpu_lanes : target.vector_bytes / 4;
  const int count = target.gpu ? 8 : target.vector_registers - 3;
  const int64_t workers = tasks * std::max(items, 1);
  ProbeBuilder p(tasks, items, workers * lanes, repertoire_of(target));
  kernel::Builder& b = p.b;
  const auto words = [&](int seed) {
    return b.reinterpret(p.noise(p.worker() * (count + 1) + seed, false, lanes), DType::i32);
  };
  const Value factor = words(count);
  std::vector<Register> sums;
  for (int i = 0; i < count; ++i) sums.push_back(b.declare(words(i)));
  b.loop(p.setting(0), [&](const Index& /*round*/) {
    for (int step = 0; step < steps; ++step) {
      for (const Register sum : sums) {
        const Value total = b.read(sum);
        b.assign(sum, b.dot(dot, total, factor, total));
      }
    }
  });
  p.keep(sums);
  return std::move(p).finish(workers * 2 * steps * count * lanes * elements_in_word(dot));
}

Probe matrix_probe(const Gpu& gpu) {
  if (gpu.api != Api::cuda) return cooperative_products(gpu);
  const kernel::Factor factor = gpu.precision == Precision::f16 ? kernel::Factor::f16 : kernel::Factor::tf32;
  return gpu.limits.capability == hopper ? warpgroup_products(gpu, factor) : warp_products(gpu, factor);
}

// A block has a piece for each task, and a piece a few vectors for each worker in each of a few streams. On a
// CPU each thread keeps to its own memory, and so to its own caches. On a GPU the groups read other pieces in
// each round, since nothing stays in a unit's own cache from one launch to the next.
Probe memory_probe(const Target& target, int threads, int64_t most_bytes) {
  const bool is_gpu = target.gpu.has_value();
  const int64_t tasks = is_gpu ? probe_groups(*target.gpu) / 2 : threads;
  const int items = is_gpu ? probe_items(*target.gpu) : 0;
  const int lanes = is_gpu ? gpu_lanes : target.vector_bytes / 4;
  const int streams = is_gpu ? 1 : 4;
  const int vectors = is_gpu ? 4 : 64 / lanes;
  const int64_t row = int64_t{std::max(items, 1)} * lanes;
  const int64_t piece = row * vectors;
  const int64_t blocks = std::max<int64_t>(most_bytes / (4 * piece * streams * tasks), 1);
  // A little more, so that streams fall into different sets of a cache.
  const int64_t stream = blocks * piece + (is_gpu ? 0 : 272);
  const int64_t sums_at = stream * streams * tasks;
  const int64_t cursors_at = sums_at + tasks * row;

  ProbeBuilder p(tasks, items, cursors_at + tasks);
  kernel::Builder& b = p.b;
  const Index used = p.setting(2, blocks);
  Index first = 0;
  if (!is_gpu) {
    const Index latest =
        b.index_of(b.reinterpret(b.load(p.own(), cursors_at + p.task, 1), DType::i32), {0, blocks});
    const Index next = latest + used;
    first = b.index_of(b.choose(kernel::at_most(next + used, p.setting(3, blocks)),
                                b.index_value(DType::i32, next), b.index_value(DType::i32, 0)),
                       {0, blocks});
    b.store(p.own(), cursors_at + p.task, b.reinterpret(b.index_value(DType::i32, first), DType::f32));
  }
  const auto for_vectors = [&](const Index& task, const std::function<void(int, const Index&)>& body) {
    b.loop(first, min(first + used, blocks), [&](const Index& block) {
      for (int i = 0; i < streams * vectors; ++i) {
        const Index start =
            is_gpu ? (block * tasks + task) * piece : (task * streams + i / vectors) * stream + block * piece;
        body(i, start + i % vectors * row + p.item * lanes);
      }
    });
  };
  const std::vector<Register> sums = p.zeros(is_gpu ? vectors : 8, lanes);
  b.loop(p.setting(0), [&](const Index& round) {
    for_vectors(is_gpu ? (p.task + round * 37) % tasks : p.task, [&](int i, const Index& at) {
      const Register sum = sums[static_cast<size_t>(i) % sums.size()];
      b.assign(sum, b.add(b.read(sum), b.load(p.own(), at, lanes)));
    });
  });
  b.loop(p.setting(1), [&](const Index& /*round*/) {
    // All the loads first: a GPU's compiler does not move one above a store to the same buffer.
    std::vector<std::pair<Index, Value>> loaded;
    for_vectors(p.task, [&](int i, const Index& at) {
      loaded.emplace_back(at, b.load(p.own(), at, lanes));
      if ((i + 1) % gpu_lanes != 0) return;
      for (const auto& [place, value] : std::exchange(loaded, {}))
        b.store(p.own(), place, b.add(value, b.literal(value.type, 1)));
    });
  });
  p.keep(sums, sums_at + p.worker() * lanes);
  return std::move(p).finish(4 * piece * streams * tasks);
}

Probe launch_probe(const Target& target) {
  const int64_t tasks = target.gpu ? std::max(target.gpu->units, 1) : 1;
  const int items = target.gpu ? probe_items(*target.gpu) / 2 : 0;
  ProbeBuilder p(tasks, items, tasks * std::max(items, 1));
  const Value word = p.b.load(p.own(), p.worker(), 1);
  p.b.store(p.own(), p.worker(), p.b.add(word, p.b.literal(word.type, 1)));
  return std::move(p).finish(0);
}

}  // namespace strop::generate
