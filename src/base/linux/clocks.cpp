#include "base/clocks.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/format.hpp"
#include "base/pci_vendors.hpp"
#include "base/process.hpp"

namespace strop {
namespace {

struct SystemFiles {
  [[nodiscard]] std::string word(const std::string& path) const {
    std::string first;
    std::istringstream(read_system_file(root + path)) >> first;
    return first;
  }

  // Raises `highest` to the file's number, if it has one above 0.
  void take_clock(std::optional<double>& highest, const std::string& path, double units_in_mhz) const {
    const double mhz = std::strtod(word(path).c_str(), nullptr) / units_in_mhz;
    if (mhz > highest.value_or(0)) highest = mhz;
  }

  [[nodiscard]] std::vector<std::string> entries(const std::string& folder) const {
    std::vector<std::string> paths;
    std::error_code failure;
    for (std::filesystem::directory_iterator entry(root + folder, failure), end; !failure && entry != end;
         entry.increment(failure)) {
      paths.push_back(format("{}/{}", folder, entry->path().filename().string()));
    }
    std::ranges::sort(paths);
    return paths;
  }

  std::string root;
};

}  // namespace

Clocks processor_clocks(const std::vector<int>& processors, const std::string& root) {
  const SystemFiles system{root};
  Clocks clocks;
  for (const int processor : processors) {
    const std::string folder = format("/sys/devices/system/cpu/cpu{}/cpufreq", processor);
    system.take_clock(clocks.highest_mhz, folder + "/scaling_cur_freq", 1e3);
    std::string setting = system.word(folder + "/scaling_governor");
    if (setting.empty() || std::ranges::count(clocks.settings, setting, &Clocks::Setting::value) > 0)
      continue;
    clocks.settings.push_back(
        {"/sys/devices/system/cpu/cpu*/cpufreq/scaling_governor", std::move(setting), "performance"});
  }
  return clocks;
}

// The GPU of a board is one of several devices that have a governor, and is known by its name.
Clocks gpu_clocks(uint32_t vendor, const std::string& root) {
  const SystemFiles system{root};
  Clocks clocks;
  for (const std::string& folder : system.entries("/sys/class/devfreq")) {
    constexpr std::array names{"gpu", "mali", "kgsl-3d", ".gp10b", ".gv11b", ".ga10b"};
    if (std::ranges::none_of(names, [&](const char* name) { return folder.find(name) != std::string::npos; }))
      continue;
    system.take_clock(clocks.highest_mhz, folder + "/cur_freq", 1e6);
    if (std::string setting = system.word(folder + "/governor"); !setting.empty())
      clocks.settings.push_back({folder + "/governor", std::move(setting), "performance"});
  }
  for (const std::string& card : system.entries("/sys/class/drm")) {
    if (std::strtoul(system.word(card + "/device/vendor").c_str(), nullptr, 16) != vendor) continue;
    system.take_clock(clocks.highest_mhz, card + "/gt_cur_freq_mhz", 1);
    for (const std::string& monitor : system.entries(card + "/device/hwmon"))
      system.take_clock(clocks.highest_mhz, monitor + "/freq1_input", 1e6);
    // AMD's `auto` reaches the highest clock under load.
    const std::string level = card + "/device/power_dpm_force_performance_level";
    if (vendor == pci::amd && system.word(level) == "low" && card.find('-') == std::string::npos)
      clocks.settings.push_back({level, "low", "high"});
  }
  return clocks;
}

std::optional<ProcessorTimes> processor_times(const std::vector<int>& processors, const std::string& root) {
  std::optional<ProcessorTimes> times;
  const auto ticks_in_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  std::istringstream lines(read_system_file(root + "/proc/stat"));
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("cpu") || line.starts_with("cpu ")) continue;
    std::istringstream fields(line.substr(3));
    int processor = 0;
    // User, nice, system, idle, waiting for input, two kinds of interrupt, and stolen.
    std::array<double, 8> ticks{};
    fields >> processor;
    for (double& count : ticks) fields >> count;
    if (!fields || !std::ranges::binary_search(processors, processor)) continue;
    const double busy = ticks[0] + ticks[1] + ticks[2] + ticks[5] + ticks[6] + ticks[7];
    if (!times) times.emplace();
    times->busy_seconds += busy / ticks_in_second;
    times->idle_seconds += (ticks[3] + ticks[4]) / ticks_in_second;
  }
  return times;
}

}  // namespace strop
