#include "remote/agent.hpp"

#include <cstring>
#include <utility>
#include <vector>

#include "base/interruption.hpp"
#include "base/process.hpp"
#include "runtime/clock.hpp"

namespace strop::remote {
namespace {

std::string show_end(const LinkLost& lost, bool is_on_board) {
  switch (lost.cause) {
    case LinkLost::Cause::silent:
      return is_on_board ? "the link has gone silent. Check the network and the board" : "it has gone silent";
    case LinkLost::Cause::overdue: return "it took too long, and was stopped";
    case LinkLost::Cause::ended: break;
  }
  if (is_on_board && lost.is_of_link()) return "the link was dropped. Check the network and the board";
  if (lost.status > 128)
    return format("it ended on the signal '{}'", strsignal(lost.status - 128));  // NOLINT(*-mt-unsafe)
  return format("it ended with status {}", lost.status);
}

}  // namespace

std::string Agent::subject() const { return address_.empty() ? "the agent" : "the agent on " + address_; }

void Agent::check_reply(bool is_sound) const {
  if (!is_sound) refuse(Fault::device, "{} gave a reply that does not fit the request", subject());
}

bool Agent::is_alive() {
  const std::scoped_lock turn(turns_);
  return child_ && child_->is_alive();
}

void Agent::set_deadline(std::optional<double> seconds) {
  const std::scoped_lock turn(turns_);
  if (child_) child_->set_deadline(seconds);
}

Handle Agent::new_handle() {
  const std::scoped_lock lock(books_mutex_);
  return ++latest_handle_;
}

void Agent::release(Handle handle) {
  const std::scoped_lock lock(books_mutex_);
  released_.push_back(handle);
}

// A frame that is cut short costs the link, so Ctrl-C gives it a moment to end.
void Agent::pass_frame(const std::function<void()>& transfer) {
  constexpr double grace_seconds = 0.4;
  const auto start = std::chrono::steady_clock::now();
  Interruptible patient([start, caller = Interruptible::current()] {
    if (caller != nullptr && runtime::seconds_since(start) > grace_seconds) caller->check();
  });
  try {
    transfer();
  } catch (...) {
    std::exchange(child_, nullptr)->cut_off();
    throw;
  }
}

void Agent::say(const Message& message) {
  pass_frame([&] { send(*child_, message); });
}

Message Agent::hear() {
  Message message = Pulse{};
  while (std::holds_alternative<Pulse>(message)) {
    child_->await_input();
    pass_frame([&] { message = receive(*child_); });
  }
  return message;
}

void Agent::abandon_request() {
  if (!child_ || !child_->is_alive()) return;
  owes_reply_ = true;
  say(Stop{});
}

Message Agent::converse(const Message& request, const std::function<void(const Ended&)>& observe) {
  // The `Stop` has answered any `Ended` that was on its way.
  while (owes_reply_) owes_reply_ = std::holds_alternative<Ended>(hear());
  Release release;
  {
    const std::scoped_lock lock(books_mutex_);
    release.handles.swap(released_);
  }
  if (!release.handles.empty()) say(release);
  say(request);
  try {
    for (;; say(Resume{})) {
      Message reply = hear();
      const auto* ended = std::get_if<Ended>(&reply);
      if (ended == nullptr || !observe) return reply;
      observe(*ended);
    }
  } catch (...) {
    abandon_request();
    throw;
  }
}

Message Agent::ask(const Message& request, const std::function<void(const Ended&)>& observe) {
  const std::scoped_lock turn(turns_);
  if (!child_) refuse(Fault::device, "{} was lost earlier. Load the model again", subject());
  Message reply;
  try {
    reply = converse(request, observe);
  } catch (const LinkLost& lost) {
    child_.reset();
    const std::string said = *lost.what() == '\0' ? "" : format(" (its last words: {})", lost.what());
    throw LinkLost(format("{} was lost{}: {}", subject(), said, show_end(lost, !address_.empty())),
                   lost.cause, lost.status);
  } catch (const MalformedFrame& malformed) {
    refuse(Fault::device, "{} was given up: {}", subject(), malformed.what());
  }
  const auto* failure = std::get_if<Failure>(&reply);
  if (failure == nullptr) return reply;
  if (!failure->fault) throw InternalError(format("in {}: {}", subject(), failure->message));
  refuse(*failure->fault, "{}{}{}", address_, address_.empty() ? "" : ": ", failure->message);
}

runtime::Device Agent::device_of(const DeviceFacts& facts) {
  const Target& target = facts.processor;
  check_reply(target.vector_bytes == parse_target(target.name).vector_bytes &&
              target.multiplies_per_cycle > 0 && target.loads_per_cycle > 0 && target.l1_bytes > 0 &&
              target.l2_bytes > 0 && facts.default_threads > 0);
  return {.id = address_.empty() ? facts.id : format("{}/{}", address_, facts.id),
          .name = facts.name,
          .driver = facts.driver,
          .memory_bytes = facts.memory_bytes,
          .default_threads = facts.default_threads,
          .features = facts.features,
          .target = facts.gpu ? with_gpu(target, describe_gpu(*facts.gpu)) : target,
          .is_software = facts.gpu && facts.gpu->is_software,
          .is_unified = facts.is_unified,
          .gpu = facts.gpu,
          .site = shared_from_this()};
}

runtime::Device Agent::find(std::string_view id) {
  {
    const std::scoped_lock lock(books_mutex_);
    if (const auto found = known_.find(id); found != known_.end()) return device_of(found->second);
  }
  const auto described = expect<Described>(ask(Describe{std::string(id)}));
  check_reply(described.devices.size() == 1);
  const std::scoped_lock lock(books_mutex_);
  return device_of(known_[described.devices[0].id] = known_[std::string(id)] = described.devices[0]);
}

Survey Agent::survey() {
  const auto described = expect<Described>(ask(Describe{}));
  std::vector<runtime::Device> devices;
  for (const DeviceFacts& facts : described.devices) devices.push_back(device_of(facts));
  return {devices, described.missing};
}

std::filesystem::path agent_file(const std::string& architecture, bool is_for_board) {
  std::error_code absent;
  const std::string library = file_that_holds(reinterpret_cast<const void*>(&show_end));
  const std::filesystem::path folder = std::filesystem::canonical(library, absent).parent_path() / "strop";
  std::vector files{folder / architecture / "strop-agent",
                    folder / "portable" / architecture / "strop-agent"};
  if (is_for_board) std::swap(files[0], files[1]);
  // Those two are for Linux, as boards are.
  if (!is_for_board && system_name() != "Linux") files = {folder / system_name() / "strop-agent"};
  for (const std::filesystem::path& file : files) {
    if (std::filesystem::exists(file, absent)) return file;
  }
  refuse(Fault::device, "this Strop has no agent for {}: {} is missing. Install it with pip, or run `make`",
         architecture, files[0].string());
}

std::shared_ptr<Agent> start_local_agent() {
#ifdef __aarch64__
  const std::string file = agent_file("aarch64", false);
#else
  const std::string file = agent_file("x86_64", false);
#endif
  auto child = std::make_unique<Child>(std::vector{file});
  try {
    receive(*child);
  } catch (const LinkLost& lost) {
    refuse(Fault::device, "{} did not start: {}. {}", file, show_end(lost, false), lost.what());
  }
  return std::make_shared<Agent>(std::move(child), "");
}

}  // namespace strop::remote
