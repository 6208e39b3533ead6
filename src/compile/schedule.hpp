// What lies between a fused graph and a program: its kernels in order, and the memory that they use.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "artifact/artifact.hpp"
#include "compile/code_memo.hpp"
#include "generate/generate.hpp"

namespace strop::compile {

/// Memory that holds a stored value, or one that a body and the graph around it share.
struct Storage {
  artifact::Space space = artifact::Space::arena;
  uint32_t index = 0;  ///< which input or output
  int64_t bytes = 0;
  Bytes constant;               ///< a segment's contents
  bool is_temporary = false;    ///< it holds no value, but passes from one part of a group to another
  bool holds_counters = false;  ///< nothing else may ever lie there, since it keeps its zeros from run to run
  std::string port;             ///< the name of the input or output
  /// The storage that this one is a part of, `offset` bytes in. It then has no memory and no lifetime of its
  /// own.
  std::optional<size_t> whole;
  int64_t offset = 0;
};

struct StorageUse {
  size_t storage = 0;
  bool written = false;
  Index bytes;  ///< how many from its start are in use, as the step ends
};

/// A stored value that goes to another storage, `offset` elements in.
struct Copy {
  const graph::FusedGraph* region = nullptr;
  graph::ValueId value = 0;
  Index offset;
};

/// A kernel, and its launch as far as it is known before memory is planned.
struct Step {
  std::shared_ptr<const kernel::Kernel> kernel;  ///< steps whose code is alike share one
  std::vector<std::variant<StorageUse, generate::PackedConstants>> arguments;
  artifact::Launch launch;
  /// The graph or body that it belongs to, and the group that it computes. Control flow's own steps have
  /// none.
  const graph::FusedGraph* region = nullptr;
  const graph::Group* group = nullptr;
  /// What such a step does instead.
  std::vector<graph::SizeAssignment> assignments;
  std::optional<Copy> copy;
  std::string candidate;  ///< the name of its group's
  /// The results of a recurrent layer's loop, where this is the last of its own kernels.
  std::vector<graph::ValueId> loop_results;

  // The rest is for GPUs, where `launch.action` says where the step runs.
  int part = 0;  ///< which of its group's launches it is. The result is whole after the last.
  int parts = 1;
  /// It is in one batch with the step before it. A batch's steps are independent, and may run at once.
  bool joins_previous = false;
  /// The same step for the host, where either could run it.
  std::shared_ptr<const Step> on_host;
};

/// One thing that a GPU program does: a step on the host, a batch on the device, copies, or a wait.
struct Leg {
  artifact::Action action = artifact::Action::device;
  size_t first = 0;  ///< of its steps
  size_t count = 0;
  /// What the host tests. Where that is not the steps' own condition, the device tests theirs.
  Index condition = 1;
  std::vector<bool> host_knows_tasks;  ///< for each step on the device
  bool may_be_halted = false;          ///< a size or a requirement may have failed on the device before it
  std::vector<StorageUse> copied;
  std::string reason;                  ///< for a wait
  std::optional<size_t> repeats_from;  ///< a leg
};

/// A graph and its bodies as one list of steps. It refers to the fused graph.
struct Schedule {
  std::vector<Step> steps;
  std::vector<Storage> storages;
  /// Where each stored value of each region lies.
  std::map<std::pair<const graph::FusedGraph*, graph::ValueId>, size_t> storage_of;
  std::vector<Index> symbols;
  std::vector<StorageUse> inputs;
  std::vector<StorageUse> outputs;
  std::vector<Leg> route;    ///< on a GPU
  CodeMemo* memo = nullptr;  ///< for whoever compiles much the same program again and again

  [[nodiscard]] size_t whole_of(size_t storage) const { return storages[storage].whole.value_or(storage); }
};

}  // namespace strop::compile
