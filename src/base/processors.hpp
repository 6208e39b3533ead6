#pragma once

#include <optional>
#include <string>
#include <vector>

namespace strop {

/// The threads worth running: the physical cores in the affinity mask, within the cgroup's quota.
int processor_count();
/// The same, counting every hardware thread of a core.
int hardware_thread_count();
/// The numbers of the hardware threads in the calling thread's affinity mask. Never empty.
std::vector<int> allowed_processors();

/// The distinct cores among `processors`. `root` is prefixed to the paths under /proc and /sys.
int physical_core_count(const std::vector<int>& processors, const std::string& root = "");
/// The tightest CPU quota of this process's cgroup (version 1 or 2) and its ancestors, in processors.
std::optional<double> cgroup_quota(const std::string& root = "");

}  // namespace strop
