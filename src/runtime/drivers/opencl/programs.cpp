// A driver spends 100 ms or more on a program however small, and some build only one at a time. So kernels
// are joined into a few programs, each of which is built by one thread and is one entry of the cache.
#include <algorithm>
#include <cctype>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/pci_vendors.hpp"
#include "runtime/drivers/binary_cache.hpp"
#include "runtime/drivers/opencl/device.hpp"

namespace strop::runtime::opencl {
namespace {

constexpr size_t most_programs = 12;
constexpr size_t fewest_joined = 8;

/// Those that `source` defines: the names that stand before a parenthesis at file scope.
std::set<std::string_view> function_names(std::string_view source) {
  const auto is_letter = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  std::set<std::string_view> names;
  int depth = 0;
  for (size_t at = 0; at < source.size(); ++at) {
    const char c = source[at];
    if (c == '#' || source.substr(at, 2) == "//") at = std::min(source.find('\n', at), source.size());
    if (c == '(' && depth == 0) {
      size_t start = at;
      while (start > 0 && is_letter(source[start - 1])) --start;
      if (start < at && source[start] != '_') names.insert(source.substr(start, at - start));
    }
    if (c == '(' || c == '{') ++depth;
    if (c == ')' || c == '}') --depth;
  }
  return names;
}

std::string joined_name(std::string_view function, size_t position) {
  return format("{}_in_{}", function, position);
}

std::string joined_source(std::span<const artifact::GpuKernel> kernels, std::span<const size_t> members) {
  std::string text;
  for (size_t position = 0; position < members.size(); ++position) {
    const std::string& source = kernels[members[position]].source;
    const std::set<std::string_view> names = function_names(source);
    for (const std::string_view name : names)
      text += format("#define {} {}\n", name, joined_name(name, position));
    text += format("#line 1\n{}\n", source);
    for (const std::string_view name : names) text += format("#undef {}\n", name);
  }
  return text;
}

/// How a device offers dot products. Compilers define the macros of extensions that the device lacks, so
/// kernels test one of Strop's own, and without it multiply the bytes one by one.
struct DotExtension {
  std::string_view macro;
  std::string_view language;
};

constexpr std::string_view usual_language = "CL1.2";

std::optional<DotExtension> dot_extension_of(cl_device_id id) {
  if (has_extension(id, "cl_arm_integer_dot_product_int8"))
    return DotExtension{"STROP_ARM_DOT", usual_language};
  if (has_extension(id, "cl_khr_integer_dot_product") &&
      text_of(cl().GetDeviceInfo, id, CL_DEVICE_VERSION).starts_with("OpenCL 3."))
    return DotExtension{"STROP_KHR_DOT", "CL3.0"};
  return std::nullopt;
}

[[noreturn]] void reject(const Device& device, size_t kernel, const std::string& reason) {
  throw gpu::RejectedKernel(format("the OpenCL device '{}'", device.listing().identity.name), kernel, reason);
}

class ProgramBuilder {
 public:
  explicit ProgramBuilder(Device& device) : device_(device), id_(device.id()), dots_(dot_extension_of(id_)) {
    const auto floats = number_of<cl_device_fp_config>(cl().GetDeviceInfo, id_, CL_DEVICE_SINGLE_FP_CONFIG);
    if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    // Its optimiser makes calls that its own interpreter lacks, such as `llvm.abs`.
    if (device.listing().identity.name.starts_with("Oclgrind")) options_ += " -cl-opt-disable";
    key_start_ = format("opencl\n{}\n{}\n{}\n{}\n", device.listing().identity.name, device.listing().driver,
                        text_of(cl().GetDeviceInfo, id_, CL_DEVICE_VERSION), options_);
  }

  /// Null, with the driver's reasons in `log`, if it rejects the source.
  Owned<cl_program> build(const std::string& source, std::string& log) const {
    const std::string key = key_start_ + source;
    const std::string options = options_for(source);
    if (Owned<cl_program> cached = from_cache(key, options)) return cached;
    const char* text = source.c_str();
    cl_int status = CL_SUCCESS;
    Owned<cl_program> program(cl().CreateProgramWithSource(device_.context(), 1, &text, nullptr, &status));
    device_.check(status, "take a kernel's source");
    status = cl().BuildProgram(program.get(), 1, &id_, options.c_str(), nullptr, nullptr);
    if (status != CL_SUCCESS) {
      log = format("{}\n{}", status_name(status),
                   text_of(cl().GetProgramBuildInfo, program.get(), id_, CL_PROGRAM_BUILD_LOG));
      return nullptr;
    }
    // PoCL has a cache of its own, and compiles every kernel a second time when it is asked for a binary.
    if (!device_.listing().driver.starts_with("Portable Computing Language")) keep(key, program.get());
    return program;
  }

 private:
  // Dot products are no need of the program's, so only its source tells whether it has a use for them.
  [[nodiscard]] std::string options_for(std::string_view source) const {
    if (dots_ && source.find(dots_->macro) != std::string_view::npos)
      return format("-cl-std={} -D{} {}", dots_->language, dots_->macro, options_);
    return format("-cl-std={} {}", usual_language, options_);
  }

  [[nodiscard]] Owned<cl_program> from_cache(const std::string& key, const std::string& options) const {
    const std::optional<Bytes> binary = read_cached(key);
    if (!binary) return nullptr;
    const size_t bytes = binary->size();
    const auto* start = reinterpret_cast<const unsigned char*>(binary->data());
    Owned<cl_program> program(
        cl().CreateProgramWithBinary(device_.context(), 1, &id_, &bytes, &start, nullptr, nullptr));
    if (program && cl().BuildProgram(program.get(), 1, &id_, options.c_str(), nullptr, nullptr) != CL_SUCCESS)
      return nullptr;
    return program;
  }

  static void keep(const std::string& key, cl_program program) {
    std::vector<std::byte> binary(number_of<size_t>(cl().GetProgramInfo, program, CL_PROGRAM_BINARY_SIZES));
    std::byte* start = binary.data();
    if (!binary.empty() && cl().GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start,
                                               static_cast<void*>(&start), nullptr) == CL_SUCCESS)
      write_cached(key, binary);
  }

  Device& device_;
  cl_device_id id_;
  std::optional<DotExtension> dots_;
  std::string options_ = "-w";
  std::string key_start_;
};

// On a Midgard the limit falls as a kernel takes more registers. NVIDIA says 256 of kernels that run with
// more, and its compiler fits their registers to the size that they declare.
void check_group_size(Device& device, const BuiltKernel& kernel, size_t number) {
  if (device.listing().identity.vendor_id == pci::nvidia) return;
  const auto most = number_of<size_t>(cl().GetKernelWorkGroupInfo, instantiate(device, kernel).get(),
                                      device.id(), CL_KERNEL_WORK_GROUP_SIZE);
  if (most == 0 || kernel.group_size <= most) return;
  reject(device, number,
         format("it needs work-groups of {} items, and runs with at most {}. Compile the model for this "
                "device's family, or use another device",
                kernel.group_size, most));
}

}  // namespace

std::vector<BuiltKernel> build_kernels(Device& device, std::span<const artifact::GpuKernel> kernels) {
  const ProgramBuilder builder(device);
  // PoCL builds one program at a time, and Oclgrind must be given only one.
  const size_t programs = std::min(device.listing().identity.is_software ? 1 : most_programs,
                                   (kernels.size() + fewest_joined - 1) / fewest_joined);
  std::vector<BuiltKernel> built(kernels.size());
  const auto build_together = [&](std::span<const size_t> members, std::string& log) {
    const decltype(BuiltKernel::program) program = builder.build(joined_source(kernels, members), log);
    for (size_t position = 0; program && position < members.size(); ++position) {
      const size_t k = members[position];
      built[k] = {program, joined_name("run", position), static_cast<size_t>(kernels[k].group_size)};
      check_group_size(device, built[k], k);
    }
    return program != nullptr;
  };
  parallel_for(programs, [&](size_t first) {
    std::vector<size_t> members;
    for (size_t k = first; k < kernels.size(); k += programs) members.push_back(k);
    std::string log;
    if (build_together(members, log)) return;
    for (const size_t& k : members) {
      if (members.size() == 1 || !build_together({&k, 1}, log)) reject(device, k, log);
    }
  });
  return built;
}

Owned<cl_kernel> instantiate(Device& device, const BuiltKernel& kernel) {
  cl_int status = CL_SUCCESS;
  Owned<cl_kernel> instance(cl().CreateKernel(kernel.program.get(), kernel.name.c_str(), &status));
  device.check(status, "load a kernel");
  return instance;
}

}  // namespace strop::runtime::opencl
