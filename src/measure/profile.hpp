#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "measure/conditions.hpp"
#include "measure/finding.hpp"
#include "measure/roofline.hpp"
#include "measure/samples.hpp"
#include "measure/setting.hpp"

namespace strop::measure {

struct ProfileOptions {
  std::optional<double> seconds;  ///< without it, about 80 runs, within 0.4 to 5 seconds
  bool use_cache = true;          ///< for the ceilings
  Poll poll;
  /// The same model for that machine's CPU, against which a GPU's profile is set. It may refuse, or have no
  /// such code.
  std::function<artifact::Artifact(const std::string& device)> for_cpu;
};

/// A kernel's work against the device's ceilings, in all its runs of one inference.
struct Roof {
  Counts counts;
  Floor floor;
  double fraction = 0;  ///< the floor over its time
};

struct KernelProfile {
  size_t number = 0;  ///< in the plan
  std::string name;
  std::string generator;
  std::string configuration;
  std::vector<std::string> nodes;
  bool is_on_host = false;  ///< in a GPU's program
  int64_t runs = 1;         ///< in one inference
  double ms = 0;            ///< of them all
  /// A file that lacks workloads has none of these three.
  std::vector<TensorType> operands;
  std::vector<TensorType> results;
  std::optional<Roof> roof;

  /// What it would gain at its ceiling, as far as is known.
  [[nodiscard]] double slack_ms() const { return roof ? std::max(ms - roof->floor.seconds * 1e3, 0.0) : 0; }
};

/// Time that is in no kernel.
struct Overhead {
  enum class Kind : uint8_t { before, upload, gaps, copies, waits, download, after };
  Kind kind = Kind::gaps;
  std::string name;
  double ms = 0;

  [[nodiscard]] bool is_copy() const {
    return kind == Kind::upload || kind == Kind::copies || kind == Kind::download;
  }
};

struct Profile {
  Setting setting;
  std::shared_ptr<const runtime::Model> model;
  Latency latency_ms;  ///< of runs that were not profiled, each just before one that was
  int64_t runs = 0;
  int contexts = 1;                    ///< that shared the runs
  std::vector<KernelProfile> kernels;  ///< those that ran, in their order
  std::vector<Overhead> overheads;
  /// By which a GPU's kernels, timed one by one, took longer than together. It has been taken off their
  /// times.
  double overlap_ms = 0;
  std::vector<runtime::Trace::Thread> threads;
  std::vector<runtime::Trace::Span> spans;  ///< of a typical run on a CPU
  Ceilings ceilings;
  Conditions conditions;
  std::optional<double> cpu_latency_ms;  ///< see `ProfileOptions::for_cpu`
  std::vector<Finding> findings;

  [[nodiscard]] double kernel_ms() const;
  /// With the overheads.
  [[nodiscard]] double total_ms() const;
};

Profile profile(const Subject& subject, const ProfileOptions& options);

}  // namespace strop::measure
