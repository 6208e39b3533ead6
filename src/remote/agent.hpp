#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "remote/child.hpp"
#include "remote/turns.hpp"
#include "runtime/site.hpp"

namespace strop::remote {

struct Survey {
  std::vector<runtime::Device> devices;
  std::vector<runtime::MissingBackend> missing;
};

/// A running agent, as its client sees it. Calls take turns.
class Agent final : public runtime::Site, public std::enable_shared_from_this<Agent> {
 public:
  /// `child` has said its `Hello`. `address` is `ssh://user@host`, or empty for an agent on this machine.
  Agent(std::unique_ptr<Child> child, std::string address)
      : child_(std::move(child)), address_(std::move(address)) {}

  runtime::Device find(std::string_view id) override;
  std::unique_ptr<runtime::RemoteModel> load(const artifact::Artifact& artifact,
                                             const runtime::Device& device, int threads,
                                             const std::string& name) override;

  Survey survey();
  [[nodiscard]] bool is_alive();

  /// For trials, whose code is of no later use.
  void keep_no_blocks() { keeps_blocks_ = false; }
  /// From now on. An agent that is still at work then is stopped, which raises `LinkLost`.
  void set_deadline(std::optional<double> seconds);

  /// Its reply. A `Failure` is raised, and each `Ended` goes to `observe`. If that throws, or Ctrl-C ends the
  /// wait, the agent is told to stop, and the next call drops the reply.
  Message ask(const Message& request, const std::function<void(const Ended&)>& observe = {});
  template <class Reply>
  Reply expect(Message reply) const {
    check_reply(std::holds_alternative<Reply>(reply));
    return std::get<Reply>(std::move(reply));
  }
  void check_reply(bool is_sound) const;

  Handle new_handle();
  /// The agent is told with the next request.
  void release(Handle handle);

 private:
  Message converse(const Message& request, const std::function<void(const Ended&)>& observe);
  /// The next message that is no `Pulse`.
  Message hear();
  void say(const Message& message);
  void pass_frame(const std::function<void()>& transfer);
  void abandon_request();
  runtime::Device device_of(const DeviceFacts& facts);
  [[nodiscard]] std::string subject() const;

  Turns turns_;
  std::unique_ptr<Child> child_;  ///< null once it is lost
  bool owes_reply_ = false;       ///< to a request that was abandoned
  std::string address_;
  bool keeps_blocks_ = true;

  std::mutex books_mutex_;
  Handle latest_handle_ = 0;
  std::vector<Handle> released_;
  std::map<std::string, DeviceFacts, std::less<>> known_;  ///< by the ids that were asked for
};

/// The file of the agent for an architecture, as `uname -m` names it.
std::filesystem::path agent_file(const std::string& architecture, bool is_for_board);

/// Spawns one on this machine.
std::shared_ptr<Agent> start_local_agent();

/// For a model on any device. One that an agent holds is timed there.
std::unique_ptr<timing::Rig> make_rig(const std::shared_ptr<const runtime::Model>& model,
                                      runtime::Context& context, std::span<const runtime::TensorView> inputs);

}  // namespace strop::remote
