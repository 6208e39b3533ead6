#include "remote/child.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "base/interruption.hpp"
#include "base/spawn.hpp"
#include "runtime/clock.hpp"

namespace strop::remote {

// Sockets, since a write to a pipe whose reader has gone would raise a signal in the application.
Child::Child(const std::vector<std::string>& command) : parent_(getpid()) {
  const std::array<int, 2> stream = socket_pair();
  std::array<int, 2> errors{};
  try {
    errors = socket_pair();
  } catch (const std::system_error&) {
    std::ranges::for_each(stream, close);
    throw;
  }
  const int failure = spawn(command, stream[1], errors[1], id_);
  close(stream[1]);
  close(errors[1]);
  stream_ = stream[0];
  errors_ = errors[0];
  if (failure == 0) return;
  close(stream_);
  close(errors_);
  refuse(Fault::device, "{} could not be started: {}", command[0], std::generic_category().message(failure));
}

Child::~Child() {
  if (getpid() == parent_) stop(0.5);
  close(stream_);
  if (errors_ >= 0) close(errors_);
}

bool Child::is_alive() const { return id_ > 0 && getpid() == parent_ && !has_hung_up(stream_, {}); }

void Child::set_deadline(std::optional<double> seconds) {
  deadline_.reset();
  if (seconds) {
    deadline_ = std::chrono::steady_clock::now() +
                std::chrono::milliseconds(static_cast<int64_t>(std::min(*seconds, 1e9) * 1e3));
  }
}

void Child::collect_errors() {
  constexpr size_t most_kept = 1000;
  std::array<char, 4096> text{};
  ssize_t count = 0;
  while (errors_ >= 0 && (count = recv(errors_, text.data(), text.size(), MSG_DONTWAIT)) > 0) {
    error_text_.append(text.data(), static_cast<size_t>(count));
    error_text_.erase(0, error_text_.size() - std::min(error_text_.size(), most_kept));
  }
  if (errors_ >= 0 && count == 0) close(std::exchange(errors_, -1));
}

// The end of its input asks it to end, which lets ssh close the board's side too.
int Child::stop(double seconds_to_end) {
  if (id_ < 0) return 0;
  shutdown(stream_, SHUT_WR);
  int status = 0;
  for (const auto start = std::chrono::steady_clock::now(); waitpid(id_, &status, WNOHANG) == 0;) {
    const double waited = runtime::seconds_since(start);
    if (waited >= seconds_to_end) kill(id_, waited < seconds_to_end + 0.5 ? SIGTERM : SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  id_ = -1;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void Child::give_up(LinkLost::Cause cause) {
  const int status = stop(cause == LinkLost::Cause::ended ? 2 : 0);
  collect_errors();
  std::vector<std::string> lines;
  for (size_t start = 0; (start = error_text_.find_first_not_of("\r\n", start)) != std::string::npos;
       start += lines.back().size()) {
    lines.push_back(error_text_.substr(start, error_text_.find_first_of("\r\n", start) - start));
  }
  throw LinkLost(join(std::span(lines).last(std::min<size_t>(lines.size(), 3)), " "), cause, status);
}

void Child::await(short event) {
  if (id_ < 0 || getpid() != parent_)
    refuse(Fault::device, "the link to its agent is gone, or is the parent process's. Load the model again");
  for (const auto start = std::chrono::steady_clock::now();;) {
    check_interruption();
    std::array<pollfd, 2> files{{{stream_, event, 0}, {errors_, POLLIN, 0}}};
    poll(files.data(), files.size(), 50);
    if (files[1].revents != 0) collect_errors();
    if (deadline_ && std::chrono::steady_clock::now() > *deadline_) give_up(LinkLost::Cause::overdue);
    if (files[0].revents != 0) return;
    if (runtime::seconds_since(start) > patience_) give_up(LinkLost::Cause::silent);
  }
}

void Child::await_input() { await(POLLIN); }

void Child::read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    await(POLLIN);
    const ssize_t count =
        recv(stream_, bytes.data(), std::min(bytes.size(), most_bytes_in_call), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) give_up(LinkLost::Cause::ended);
    if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void Child::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    await(POLLOUT);
    const ssize_t count = ::send(stream_, bytes.data(), std::min(bytes.size(), most_bytes_in_call),
                                 MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) give_up(LinkLost::Cause::ended);
    if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

std::string Child::read_line() {
  constexpr size_t longest = 200;
  std::string line;
  for (char next = 0; line.size() < longest; line += next) {
    read(std::as_writable_bytes(std::span(&next, 1)));
    if (next == '\n') break;
  }
  return line;
}

}  // namespace strop::remote
