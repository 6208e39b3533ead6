#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "remote/frames.hpp"

namespace strop::remote {

/// The other end has ended, or is silent, and has been stopped.
class LinkLost : public Error {
 public:
  enum class Cause : uint8_t { ended, silent, overdue };

  LinkLost(const std::string& message, Cause why, int code)
      : Error(Fault::device, message), cause(why), status(code) {}

  /// Whether ssh or the network failed, rather than the program at its far end.
  [[nodiscard]] bool is_of_link() const {
    return cause == Cause::silent || (cause == Cause::ended && status == 255);
  }

  Cause cause;
  int status;  ///< as a shell gives it: 128 more than a signal's number
};

/// A program that has been spawned, with its standard input and output as a link. It never outlives this.
class Child final : public Link {
 public:
  /// The first word is looked for on the PATH. No shell reads any.
  explicit Child(const std::vector<std::string>& command);
  ~Child() override;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// These raise `LinkLost`, whose message is the end of what the program wrote to its standard error.
  /// Ctrl-C ends their waits.
  void read(std::span<std::byte> bytes) override;
  void write(std::span<const std::byte> bytes) override;
  void await_input();
  /// Without its end. It stops short of that after a few hundred bytes.
  std::string read_line();

  /// Ends the program without waiting for it to end by itself.
  void cut_off() { stop(0); }

  /// How long a read or a write may make no progress.
  void set_patience(double seconds) { patience_ = seconds; }
  /// When they must have ended, from now.
  void set_deadline(std::optional<double> seconds);
  /// False too in a process that was forked from its parent.
  [[nodiscard]] bool is_alive() const;

 private:
  void await(short event);
  void collect_errors();
  [[noreturn]] void give_up(LinkLost::Cause cause);
  int stop(double seconds_to_end);

  pid_t parent_;
  pid_t id_ = -1;
  int stream_ = -1;
  int errors_ = -1;
  std::string error_text_;
  double patience_ = 15;
  std::optional<std::chrono::steady_clock::time_point> deadline_;
};

}  // namespace strop::remote
