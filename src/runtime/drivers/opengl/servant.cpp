#include "runtime/drivers/opengl/servant.hpp"

#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/waiting.hpp"

namespace strop::runtime::opengl {

void Servant::Signal::raise() {
  ++count;
  if (has_sleeper) wake(count);
}

void Servant::Signal::await(uint32_t old_count, std::chrono::nanoseconds patience) {
  for (SpinWait wait; wait.waited() < patience; wait.pause()) {
    if (count != old_count) return;
  }
  has_sleeper = true;
  while (count == old_count) sleep_while(count, old_count);
  has_sleeper = false;
}

Servant::Servant(std::chrono::nanoseconds patience) : patience_(patience) {
  try {
    thread_ = Thread([this] { serve(); });
  } catch (const std::system_error& error) {
    refuse(Fault::device, "a thread for OpenGL could not be started ({})", error.what());
  }
}

Servant::~Servant() {
  job_ = nullptr;
  posted_.raise();
}

void Servant::serve() {
  for (uint32_t served = 0;; ++served) {
    posted_.await(served, patience_);
    if (job_ == nullptr) return;
    try {
      (*job_)();
    } catch (...) {
      failure_ = std::current_exception();
    }
    done_.raise();
  }
}

void Servant::perform(const std::function<void()>& job) {
  const std::scoped_lock lock(turn_);
  const uint32_t served = done_.count;
  job_ = &job;
  posted_.raise();
  done_.await(served, patience_);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace strop::runtime::opengl
