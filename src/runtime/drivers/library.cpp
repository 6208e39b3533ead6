#include "runtime/drivers/library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace strop::runtime {

Library::Library(const VendorLibrary& library) {
  const auto& [names, remedy] = library;
  if (names.empty()) refuse(Fault::device, "{}", remedy);
  std::string obstacle;
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      name_ = name;
      return;
    }
    const std::string_view words = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own
    if (obstacle.empty() && !means_absent(words, name))
      obstacle = format("{} cannot be loaded ({})", name, words);
  }
  if (obstacle.empty()) obstacle = format("{} was not found", names.front());
  refuse(Fault::device, "{}; {}", obstacle, remedy);
}

void* Library::require(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) refuse(Fault::device, "{} has no {}; install a newer one", name_, function);
  return address;
}

}  // namespace strop::runtime
