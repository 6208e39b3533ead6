// What a client and an agent say to each other. The agent begins with `Hello`, and then answers each request
// with its reply or a `Failure`. While it works it sends a `Pulse` each second.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/hash.hpp"
#include "runtime/devices.hpp"
#include "timing/rig.hpp"

namespace strop::remote {

/// It changes with any of the messages. A client brings its own agent, so no other version need be served.
inline constexpr uint32_t protocol_version = 2;

/// Of a model or a rig. The client chooses it.
using Handle = uint64_t;

struct Array {
  DType dtype = DType::f32;
  Extents shape;
  Bytes bytes;
};

/// A `runtime::Device`, with its target as its processor's and the identity of its GPU.
struct DeviceFacts {
  std::string id;
  std::string name;
  std::string driver;
  int64_t memory_bytes = 0;
  int default_threads = 1;
  std::vector<std::string> features;
  Target processor;
  bool is_unified = false;
  std::optional<GpuIdentity> gpu;
};

struct Hello {
  Hash program;  ///< of the agent's own file
};
struct Pulse {};
struct Failure {
  std::optional<Fault> fault;  ///< nothing for a bug
  std::string message;
};

struct Describe {
  std::optional<std::string> device;  ///< nothing asks for all, and for the back ends that are missing
};
struct Described {
  std::vector<DeviceFacts> devices;
  std::vector<runtime::MissingBackend> missing;
};

/// It is answered by `Lacking`, if the agent has neither been given nor kept some of the plan's blocks.
struct Load {
  Handle model = 0;
  std::string name;
  std::string device;
  int threads = 0;
  Bytes plan;
  std::vector<Bytes> blocks;
  bool keeps_blocks = false;  ///< on disk, for later agents
};
struct Lacking {
  std::vector<uint64_t> blocks;  ///< by their numbers in the plan
};
struct Loaded {
  uint64_t program = 0;
  int threads = 1;
  double seconds = 0;
};

/// If it is observed, each launch brings an `Ended`, which `Resume` or `Stop` must answer, before the `Ran`.
struct Run {
  Handle model = 0;
  std::vector<Array> inputs;
  bool is_observed = false;
};
struct Ended {
  uint64_t launch = 0;
  double seconds = 0;
  std::vector<Bytes> arguments;  ///< empty unless they are written
  std::vector<int64_t> symbols;
};
struct Resume {};
struct Ran {
  std::vector<Bytes> outputs;  ///< dense, at their actual sizes
  std::vector<int64_t> symbols;
  double seconds = 0;
};

/// A rig's first request has its inputs. It is answered by a `Round`, or without a pace by a `MachineState`.
struct Time {
  Handle model = 0;
  Handle rig = 0;
  std::optional<std::vector<Array>> inputs;
  std::optional<timing::Pace> pace;
};

/// It has no answer.
struct Release {
  std::vector<Handle> handles;
};

/// The one message that may come while the agent works. A run then ends with a `Failure`, at its next `Ended`
/// or round of a loop. If it comes too late, the usual reply stands.
struct Stop {};

using Message = std::variant<Hello, Pulse, Failure, Describe, Described, Load, Lacking, Loaded, Run, Ended,
                             Resume, Ran, Time, timing::Round, timing::MachineState, Release, Stop>;

}  // namespace strop::remote
