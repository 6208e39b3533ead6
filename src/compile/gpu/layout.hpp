#pragma once

#include <map>
#include <vector>

#include "compile/schedule.hpp"
#include "compile/segments.hpp"

namespace strop::compile::gpu {

/// Where everything that a schedule uses lies in the blocks of `program`, which it fills in.
class Layout {
 public:
  Layout(const Schedule& schedule, const Gpu& gpu, Segments& segments, artifact::GpuProgram& program);

  /// One for each of the step's own arguments. Call it once for each step: it gives weights their segments.
  std::vector<artifact::Argument> place_arguments(const Step& step);
  [[nodiscard]] const artifact::Argument& place_of(size_t storage) const { return places_[storage]; }
  artifact::Argument place_rows(const std::vector<int32_t>& rows);
  artifact::Argument place_table(int64_t words);

 private:
  // Values are crowded where a launch may have to reach several through one argument. They lie in as few
  // blocks as the device allows.
  using Shelf = std::pair<artifact::Residence, bool>;

  [[nodiscard]] bool is_crowded(const Step& step) const;
  [[nodiscard]] int64_t block_bytes(bool crowded) const;
  uint32_t add_block(artifact::Residence residence);
  artifact::Argument put(uint32_t block, int64_t offset, int64_t bytes);
  artifact::Argument append(Shelf shelf, int64_t bytes);
  artifact::Argument place_segment(const artifact::Argument& segment, bool crowded);
  void place_exchanged(const std::vector<bool>& crowded);
  void place_arena(const std::vector<bool>& crowded, bool wanted);

  const Schedule& schedule_;
  const Gpu& gpu_;
  Segments& segments_;
  artifact::GpuProgram& program_;
  std::vector<artifact::Argument> places_;  // by storage
  std::map<Shelf, uint32_t> open_blocks_;
  std::map<std::pair<uint32_t, bool>, artifact::Argument> placed_segments_;
};

}  // namespace strop::compile::gpu
