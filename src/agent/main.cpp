// strop-agent: the runtime behind frames on standard input and output. It ends when its input does.
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/spawn.hpp"
#include "base/text.hpp"
#include "remote/frames.hpp"
#include "remote/server.hpp"

namespace strop::remote {
namespace {

// Drivers and workers have threads of their own, so nothing is destroyed on the way out.
[[noreturn]] void end_with(std::string_view error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", visible(error).c_str()));
  _exit(1);
}

class StandardLink final : public Link {
 public:
  // Whatever a driver prints would otherwise land among the frames.
  StandardLink() : output_(dup(STDOUT_FILENO)) { dup2(STDERR_FILENO, STDOUT_FILENO); }

  void read(std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = ::read(STDIN_FILENO, bytes.data(), std::min(bytes.size(), most_bytes_in_call));
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0 && !is_in_frame) _exit(0);
      if (count <= 0) throw MalformedFrame("it is cut short");
      is_in_frame = is_busy = true;
      bytes = bytes.subspan(static_cast<size_t>(count));
    }
  }

  void write(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t count = ::write(output_, bytes.data(), std::min(bytes.size(), most_bytes_in_call));
      if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) _exit(0);
      if (count < 0 && errno != EINTR) end_with(std::generic_category().message(errno));
      if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
    }
  }

  static bool has_input() {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    return poll(&input, 1, 0) > 0;
  }

  void say(const Message& message) {
    const std::scoped_lock lock(saying_);
    send(*this, message);
  }

  // So that the client can tell long work from a lost link. A client that has gone ends even a kernel that
  // hangs.
  [[noreturn]] void pulse() {
    while (true) {
      if (has_hung_up(output_, std::chrono::seconds(1))) _exit(0);
      if (is_busy) say(Pulse{});
    }
  }

  bool is_in_frame = false;
  std::atomic<bool> is_busy = false;

 private:
  int output_;
  std::mutex saying_;
};

[[noreturn]] void run(const char* own_path) {
  StandardLink link;
  try {
    link.say(Hello{hash_of(read_file(own_executable(own_path)).span())});
    std::thread([&link] { link.pulse(); }).detach();
    const auto hear = [&link] {
      link.is_in_frame = link.is_busy = false;
      return receive(link);
    };
    serve({hear, [&link](const Message& message) { link.say(message); }, StandardLink::has_input});
  } catch (const std::exception& error) {
    end_with(error.what());
  }
}

}  // namespace
}  // namespace strop::remote

int main(int count, char** words) {
  if (count != 1 || isatty(STDIN_FILENO) != 0) {
    static_cast<void>(
        std::fputs("strop-agent takes no arguments. Strop starts it, here or over ssh.\n", stderr));
    return 2;
  }
  for (const int ignored : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(ignored, SIG_IGN));
  strop::remote::run(words[0]);
}
