// What the host touches lies in exchange blocks, each value in a place of its own and in the order of use, so
// that values which are copied together are neighbours. The rest shares arena blocks by lifetime. On CUDA a
// port has a block to itself, for which the caller's tensor can then stand.
#include "compile/gpu/layout.hpp"

#include <algorithm>
#include <span>

#include "base/arithmetic.hpp"
#include "compile/gpu/planning.hpp"
#include "compile/lifetimes.hpp"

namespace strop::compile::gpu {
namespace {

using artifact::Argument;
using artifact::Residence;
using artifact::Space;

int64_t argument_bytes(int64_t bytes) {
  constexpr int64_t vector_bytes = 16;
  return round_up(std::max<int64_t>(bytes, 1), vector_bytes);
}

// `size` is the expression that `bytes` bounds.
void check_fit(std::string_view what, int64_t bytes, const Index& size, const Gpu& gpu) {
  if (argument_bytes(bytes) <= gpu.limits.buffer_bytes) return;
  std::string advice = "Use a smaller model or size, or another device";
  if (std::vector<Index> symbols = leaves(size); !symbols.empty()) {
    const Index widest = std::ranges::max(symbols, {}, [](const Index& each) { return each.bounds().max; });
    advice = format("That is at the upper end of each size. Lower one, as in: --dim '{}={}..N', now up to {}",
                    name_of(widest), widest.bounds().min, widest.bounds().max);
  }
  refuse(Fault::device, "{} needs a buffer of {} bytes, and those of {} hold at most {}. {}", what, bytes,
         gpu, gpu.limits.buffer_bytes, advice);
}

void check_fit(const Schedule& schedule, const Gpu& gpu) {
  const auto check_port = [&](std::string_view kind, const StorageUse& use) {
    const Storage& storage = schedule.storages[use.storage];
    check_fit(format("{} '{}'", kind, storage.port), storage.bytes, use.bytes, gpu);
  };
  for (const StorageUse& use : schedule.inputs) check_port("input", use);
  for (const Step& step : schedule.steps) {
    const std::string what =
        format("'{}'", step.launch.nodes.empty() ? step.launch.name : join(step.launch.nodes, "', '"));
    for (const auto& argument : step.arguments) {
      if (const auto* use = std::get_if<StorageUse>(&argument)) {
        const Storage& storage = schedule.storages[use->storage];
        if (is_on_device(step) || storage.space != Space::segment)
          check_fit(what, storage.bytes, use->bytes, gpu);
      } else if (is_on_device(step)) {
        check_fit(what, std::get<generate::PackedConstants>(argument).elements * int64_t{sizeof(float)}, 0,
                  gpu);
      }
    }
  }
  for (const StorageUse& use : schedule.outputs) check_port("output", use);
}

}  // namespace

Layout::Layout(const Schedule& schedule, const Gpu& gpu, Segments& segments, artifact::GpuProgram& program)
    : schedule_(schedule),
      gpu_(gpu),
      segments_(segments),
      program_(program),
      places_(schedule.storages.size()) {
  check_fit(schedule, gpu);
  std::vector<bool> crowded(places_.size());
  for (const Step& step : schedule.steps) {
    if (!is_crowded(step)) continue;
    for (const StorageUse& use : storage_uses(step)) crowded[use.storage] = true;
  }
  place_exchanged(crowded);
  place_arena(crowded, false);
  place_arena(crowded, true);
}

// The table and the rows may take two more.
bool Layout::is_crowded(const Step& step) const {
  return is_on_device(step) && std::ssize(step.arguments) + 2 > gpu_.limits.buffers;
}

int64_t Layout::block_bytes(bool crowded) const {
  const int64_t most = gpu_.limits.buffer_bytes;
  return (crowded ? most : std::min(most, gpu_.block_bytes)) / gpu_alignment * gpu_alignment;
}

uint32_t Layout::add_block(Residence residence) {
  program_.blocks.push_back({residence, 0});
  return static_cast<uint32_t>(program_.blocks.size() - 1);
}

Argument Layout::put(uint32_t block, int64_t offset, int64_t bytes) {
  const Argument place{Space::block, block, offset, argument_bytes(bytes)};
  program_.blocks[block].bytes = std::max(program_.blocks[block].bytes, offset + place.bytes);
  return place;
}

Argument Layout::append(Shelf shelf, int64_t bytes) {
  const int64_t room = block_bytes(shelf.second);
  if (argument_bytes(bytes) > room) return put(add_block(shelf.first), 0, bytes);
  if (const auto open = open_blocks_.find(shelf); open != open_blocks_.end()) {
    const int64_t offset = round_up(program_.blocks[open->second].bytes, gpu_alignment);
    if (offset + argument_bytes(bytes) <= room) return put(open->second, offset, bytes);
  }
  return put(open_blocks_[shelf] = add_block(shelf.first), 0, bytes);
}

void Layout::place_exchanged(const std::vector<bool>& crowded) {
  const auto place = [&](const StorageUse& use) {
    Argument& argument = places_[use.storage];
    if (argument.space != Space::block) {
      // Shared blocks need no second shelf, which would part neighbours.
      const bool is_apart = crowded[use.storage] && gpu_.block_bytes == 0;
      argument = append({Residence::exchange, is_apart}, schedule_.storages[use.storage].bytes);
    }
    return argument;
  };
  if (gpu_.api == Api::cuda) {
    for (size_t storage = 0; storage < places_.size(); ++storage) {
      const Storage& port = schedule_.storages[storage];
      if ((port.space == Space::input || port.space == Space::output) && !crowded[storage])
        places_[storage] = put(add_block(Residence::exchange), 0, port.bytes);
    }
  }
  for (const StorageUse& use : schedule_.inputs) program_.inputs.push_back(place(use));
  for (const Leg& leg : schedule_.route) std::ranges::for_each(leg.copied, place);
  for (const StorageUse& use : schedule_.outputs) program_.outputs.push_back(place(use));
  for (const Step& step : schedule_.steps) {
    if (is_on_device(step)) continue;
    for (const StorageUse& use : storage_uses(step)) {
      if (schedule_.storages[use.storage].space != Space::segment) place(use);
    }
  }
}

void Layout::place_arena(const std::vector<bool>& crowded, bool wanted) {
  const int64_t room = block_bytes(wanted);
  std::vector<Lifetime> lifetimes = lifetimes_of(schedule_);
  std::vector<bool> is_used(lifetimes.size());
  for (const Step& step : schedule_.steps) {
    for (const StorageUse& use : storage_uses(step)) is_used[use.storage] = true;
  }
  for (size_t storage = 0; storage < lifetimes.size(); ++storage) {
    const int64_t bytes = schedule_.storages[storage].bytes;
    lifetimes[storage].bytes = 0;
    if (!is_used[storage] || crowded[storage] != wanted || places_[storage].space == Space::block ||
        schedule_.storages[storage].space != Space::arena) {
      continue;
    }
    if (argument_bytes(bytes) > room) {
      places_[storage] = put(add_block(Residence::arena), 0, bytes);
    } else {
      lifetimes[storage].bytes = round_up(argument_bytes(bytes), gpu_alignment);
    }
  }
  if (room == 0) return;
  const MemoryPlan plan = plan_memory(lifetimes, room);
  const auto first = static_cast<int64_t>(program_.blocks.size());
  for (int64_t start = 0; start < plan.bytes; start += room) add_block(Residence::arena);
  for (size_t storage = 0; storage < lifetimes.size(); ++storage) {
    if (lifetimes[storage].bytes == 0) continue;
    const int64_t offset = plan.offsets[storage];
    places_[storage] =
        put(static_cast<uint32_t>(first + offset / room), offset % room, schedule_.storages[storage].bytes);
  }
}

Argument Layout::place_segment(const Argument& segment, bool crowded) {
  const auto [found, is_new] = placed_segments_.try_emplace({segment.index, crowded});
  if (is_new) {
    found->second = append({Residence::weights, crowded}, segment.bytes);
    program_.weights.push_back({segment.index, found->second});
  }
  return found->second;
}

std::vector<Argument> Layout::place_arguments(const Step& step) {
  std::vector<Argument> arguments;
  for (const auto& argument : step.arguments) {
    const auto* use = std::get_if<StorageUse>(&argument);
    if (use != nullptr && schedule_.storages[use->storage].space != Space::segment) {
      arguments.emplace_back(places_[use->storage]).written = use->written;
      continue;
    }
    const Argument segment = use != nullptr ? segments_.add(schedule_.storages[use->storage].constant)
                                            : segments_.add(std::get<generate::PackedConstants>(argument));
    const bool crowded = is_crowded(step) && gpu_.block_bytes == 0;
    arguments.push_back(is_on_device(step) ? place_segment(segment, crowded) : segment);
  }
  return arguments;
}

Argument Layout::place_rows(const std::vector<int32_t>& rows) {
  return place_segment(segments_.add(Bytes::copy_of(std::as_bytes(std::span(rows)))), false);
}

Argument Layout::place_table(int64_t words) {
  return append({Residence::exchange, false}, words * int64_t{sizeof(int64_t)});
}

}  // namespace strop::compile::gpu
