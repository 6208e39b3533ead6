#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

#include "base/interruption.hpp"

namespace strop::python {

/// Releases the GIL for as long as it lives.
///
/// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack.
/// Inside nanobind's own guard that aborts the process, so this one parks the thread instead, as later
/// versions do.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { acquire(); }

  /// Holds the GIL again for one call.
  template <class Call>
  void with_gil(const Call& call) {
    acquire();
    std::exception_ptr raised;
    try {
      Interruptible never([] {});  // the poll of the work outside would wait for the GIL that it holds
      call();
    } catch (const std::exception&) {
      raised = std::current_exception();
    }
    state_ = PyEval_SaveThread();
    if (raised) std::rethrow_exception(raised);
  }

  /// Raises what a signal handler raises, such as KeyboardInterrupt.
  void check_signals() {
    with_gil([] {
      if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    });
  }

 private:
  void acquire() const {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

/// The same, and Ctrl-C ends the work. Whatever may wait for a board needs it, since the thread whose turn it
/// is there takes the GIL now and then.
class InterruptibleWork : public ReleasedGil {
  Interruptible interruptible_{[this] { check_signals(); }};
};

}  // namespace strop::python
