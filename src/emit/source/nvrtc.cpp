#include "emit/nvrtc.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <sstream>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/libraries.hpp"
#include "base/process.hpp"
#include "emit/source/ptx.hpp"

namespace strop::emit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view nvrtc_remedy =
    "Install it with `pip install 'strop[cuda]'` or with the CUDA toolkit, or set STROP_NVRTC to the path of "
    "libnvrtc.so. A compiled .strop file runs without it";

std::mutex package_folders_mutex;
std::vector<fs::path> python_folders;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<fs::path> folders_in(const char* variable) {
  std::vector<fs::path> folders;
  std::istringstream list(environment(variable));
  for (std::string folder; std::getline(list, folder, ':');)
    if (!folder.empty()) folders.emplace_back(folder);
  return folders;
}

std::optional<fs::path> first_file(const std::vector<fs::path>& folders,
                                   const std::vector<const char*>& endings) {
  std::error_code ignored;
  for (const fs::path& folder : folders) {
    for (const char* ending : endings)
      if (fs::is_regular_file(folder / ending, ignored)) return folder / ending;
  }
  return std::nullopt;
}

std::optional<fs::path> from_pypi(const NvrtcPlaces& places) {
  const std::scoped_lock lock(package_folders_mutex);
  std::vector<fs::path> folders = python_folders;
  for (fs::path& folder : folders_in("STROP_PACKAGE_PATH")) folders.push_back(std::move(folder));
  // In a wheel, this library lies in strop/lib.
  folders.push_back(fs::path(file_that_holds(&package_folders_mutex)).parent_path() / "../..");
  return first_file(folders, places.in_packages);
}

std::optional<fs::path> from_loader(const NvrtcPlaces& places) {
  if (auto file = first_file(folders_in(places.loader_variable), places.names)) return file;
  for (const char* name : places.names) {
    if (void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL))
      return file_that_holds(dlsym(handle, "nvrtcVersion"));
  }
  return std::nullopt;
}

fs::path search_for_nvrtc() {
  const std::optional<NvrtcPlaces> places = nvrtc_places();
  if (!places) {
    refuse(Fault::device, "compiling for CUDA needs NVRTC, and there is none for {}. Compile it on Linux",
           system_name());
  }
  if (std::string given = environment("STROP_NVRTC"); !given.empty()) return given;
  std::optional<fs::path> file = from_pypi(*places);
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"})
    if (!file) file = first_file(folders_in(variable), places->in_toolkit);
  if (!file) file = from_loader(*places);
  if (!file) file = first_file({places->usual_toolkit}, places->in_toolkit);
  if (!file) refuse(Fault::device, "compiling for CUDA needs NVRTC, which was not found. {}", nvrtc_remedy);
  return *file;
}

const fs::path& nvrtc_file() {
  static const fs::path file = search_for_nvrtc();
  return file;
}

// The library is never closed.
class Nvrtc {
 public:
  explicit Nvrtc(fs::path file)
      : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr)
      refuse(Fault::device, "compiling for CUDA needs NVRTC, which cannot be opened: {}. {}", dlerror(),
             nvrtc_remedy);
    call("nvrtcVersion", &version_.first, &version_.second);
    if (version_ < std::pair(12, 1)) {
      refuse(Fault::device, "compiling for CUDA needs NVRTC 12.1 or newer, and {} is {}.{}. {}",
             file_.string(), version_.first, version_.second, nvrtc_remedy);
    }
    // NVRTC asks the loader for its other half by name, and a package's folder is not on the loader's path.
    const std::string builtins = format(nvrtc_places()->other_half, version_.first, version_.second);
    dlopen((file_.parent_path() / builtins).c_str(), RTLD_LAZY | RTLD_LOCAL);
  }

  [[nodiscard]] CudaCode compile(const std::string& source, int capability) const {
    void* program = nullptr;
    call("nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    const std::unique_ptr<void*, int (*)(void**)> owner(&program,
                                                        function<int, void**>("nvrtcDestroyProgram"));

    const std::string architecture = format("-arch=sm_{}{}", capability, capability == hopper ? "a" : "");
    std::vector<const char*> options{architecture.c_str(), "-std=c++17", "-fmad=false", "-w"};
    // This leaves out declarations that take longer to read than a small kernel takes to compile.
    if (version_ >= std::pair(12, 4)) options.push_back("-minimal");
    // Its own cache starts the driver, and Strop has one already.
    if (version_ >= std::pair(12, 9)) options.push_back("-no-cache");
    const int status = function<int, void*, int, const char* const*>("nvrtcCompileProgram")(
        program, static_cast<int>(options.size()), options.data());
    if (status != 0) fail(status, text_of(program, "nvrtcGetProgramLog"));
    return {Bytes::copy_of(contents_of(program, "nvrtcGetCUBIN")), text_of(program, "nvrtcGetPTX")};
  }

 private:
  template <class Result, class... Arguments>
  auto function(const std::string& name) const -> Result (*)(Arguments...) {
    void* address = dlsym(handle_, name.c_str());
    if (address == nullptr)
      refuse(Fault::device, "{} is not NVRTC 12.1 or newer: it lacks {}. {}", file_.string(), name,
             nvrtc_remedy);
    return reinterpret_cast<Result (*)(Arguments...)>(address);
  }

  template <class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    if (const int status = function<int, Arguments...>(name)(arguments...); status != 0) fail(status, name);
  }

  [[noreturn]] void fail(int status, const std::string& details) const {
    constexpr int out_of_memory = 1;
    constexpr int rejected_source = 6;
    const std::string words =
        format("NVRTC {}.{} ({}) failed with {}: {}", version_.first, version_.second, file_.string(),
               function<const char*, int>("nvrtcGetErrorString")(status), details);
    if (status == rejected_source) bug(words);
    if (status == out_of_memory) refuse(Fault::system, "{}", words);
    refuse(Fault::device, "{}. {}", words, nvrtc_remedy);
  }

  [[nodiscard]] std::string contents_of(void* program, const std::string& getter) const {
    size_t size = 0;
    call(getter + "Size", program, &size);
    std::string contents(size, '\0');
    call(getter, program, contents.data());
    return contents;
  }

  [[nodiscard]] std::string text_of(void* program, const std::string& getter) const {
    std::string text = contents_of(program, getter);
    while (text.ends_with('\0') || text.ends_with('\n')) text.pop_back();
    return text;
  }

  fs::path file_;
  void* handle_;
  std::pair<int, int> version_;
};

}  // namespace

CudaCode compile_with_nvrtc(const std::string& source, const Gpu& gpu) {
  static const Nvrtc nvrtc(nvrtc_file());
  CudaCode code = nvrtc.compile(source, gpu.limits.capability);
  if (respell_complements(code.ptx))
    code.cubin = nvrtc.compile(ptx_as_source(code.ptx), gpu.limits.capability).cubin;
  code.ptx += '\n';
  return code;
}

std::string nvrtc_identity() {
  const fs::path& file = nvrtc_file();
  std::error_code ignored;
  return format("{} {} {}", fs::canonical(file, ignored).string(), fs::file_size(file, ignored),
                static_cast<int64_t>(fs::last_write_time(file, ignored).time_since_epoch().count()));
}

void look_for_nvrtc_in(std::vector<fs::path> package_folders) {
  const std::scoped_lock lock(package_folders_mutex);
  python_folders = std::move(package_folders);
}

}  // namespace strop::emit
