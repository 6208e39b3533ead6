// One connection does it all. A fixed script says what the board is, is told the agent's name and size, takes
// the agent from its input if it has none of that name, and runs it.
#include "remote/board.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>

#include "base/files.hpp"

namespace strop::remote {
namespace {

// Any login shell passes it on: it is one line, with no quote, backslash or `!` inside its own quotes.
constexpr const char* board_script =
    R"sh(sh -c 'echo strop-board $(uname -s) $(uname -m) $(getconf LONG_BIT 2>/dev/null); )sh"
    R"sh(read name bytes anew || exit; d="${STROP_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/strop}/agents"; f="$d/$name"; )sh"
    R"sh(if test $anew = yes || test -z "$(find "$f" -size ${bytes}c 2>/dev/null)"; then echo send; umask 077; )sh"
    R"sh(mkdir -p "$d" && head -c $bytes >"$f.$$" && test $(wc -c <"$f.$$") -eq $bytes && chmod 700 "$f.$$" )sh"
    R"sh(&& mv "$f.$$" "$f" || { rm -f "$f.$$"; exit 74; }; fi; echo ready; $STROP_AGENT_PREFIX "$f"; exit $?')sh";

bool is_made_of(std::string_view text, std::string_view marks) {
  const auto is_plain = [&](char each) {
    return std::isalnum(static_cast<unsigned char>(each)) != 0 || marks.find(each) != std::string_view::npos;
  };
  return !text.empty() && text[0] != '-' && std::ranges::all_of(text, is_plain);
}

// ssh may then ask for a password, or about a host's key.
bool has_terminal() {
  const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
  if (terminal >= 0) close(terminal);
  return terminal >= 0;
}

class Boarding {
 public:
  explicit Boarding(const BoardAddress& board) : name_(to_string(board)) {
    std::vector<std::string> command{"ssh", "-T"};
    if (!board.user.empty()) command.insert(command.end(), {"-l", board.user});
    if (!board.port.empty()) command.insert(command.end(), {"-p", board.port});
    command.insert(command.end(), {"--", board.host, board_script});
    try {
      child_ = std::make_unique<Child>(command);
    } catch (const Error& error) {
      refuse(Fault::device, "{} cannot be reached: {}. Install OpenSSH's client", name_, error.what());
    }
  }

  // Null if an agent that was there already turns out to be damaged.
  std::shared_ptr<Agent> start(bool copies_anyway) && {
    const Bytes program = read_file(agent_file(architecture(), true));
    const Hash hash = hash_of(program.span());
    const bool is_new = provide(program, hash, copies_anyway);
    std::string problem = "it is not the one that was sent";
    try {
      const Message hello = receive(*child_);
      if (const auto* own = std::get_if<Hello>(&hello); own != nullptr && own->program == hash)
        return std::make_shared<Agent>(std::move(child_), name_);
    } catch (const Error& error) {
      problem = error.what();
    }
    if (!is_new) return nullptr;
    refuse(Fault::device,
           "the agent does not start on {}: {}. It needs glibc 2.17 or later, and a cache folder that "
           "allows programs to run",
           name_, problem);
  }

 private:
  std::string greeting() {
    const double seconds = has_terminal() ? 90 : 15;
    child_->set_patience(seconds);
    try {
      std::string line = child_->read_line();
      for (int blank = 0; blank < 20 && line.find_first_not_of(" \r") == std::string::npos; ++blank)
        line = child_->read_line();
      child_->set_patience(15);
      return line;
    } catch (const LinkLost& lost) {
      const std::string reason = lost.cause == LinkLost::Cause::ended
                                     ? format("ssh says \"{}\"", lost.what())
                                     : format("there was no answer in {} s", seconds);
      refuse(Fault::device, "{} cannot be reached: {}. Check that `ssh` alone logs in there", name_, reason);
    }
  }

  std::string architecture() {
    const std::string line = greeting();
    std::string mark;
    std::string system;
    std::string machine;
    std::string bits;
    std::istringstream(line) >> mark >> system >> machine >> bits;
    if (mark != "strop-board") {
      refuse(Fault::device,
             "{} prints a login banner on the stream: \"{}\". Make its shell's start-up files silent "
             "for commands, as scp needs too",
             name_, line);
    }
    const bool is_arm = machine.starts_with("arm") || machine == "aarch64";
    if (system == "Linux" && (machine == "x86_64" || machine == "aarch64") && bits != "32") return machine;
    refuse(Fault::device, "{} is {} on {}, and Strop needs 64-bit Linux on x86-64 or AArch64{}", name_,
           system,
           system == "Linux" && is_arm ? format("32-bit Arm ({})", machine)
                                       : machine + (bits == "32" ? " with 32-bit programs" : ""),
           is_arm ? ". Install a 64-bit system, if the board can run one" : "");
  }

  // Gives whether it was copied.
  bool provide(const Bytes& program, const Hash& hash, bool copies_anyway) {
    constexpr int status_of_copy = 74;
    try {
      const std::string order =
          format("strop-agent-{}.elf {} {}\n", hash, program.size(), copies_anyway ? "yes" : "no");
      child_->write(std::as_bytes(std::span(order)));
      if (child_->read_line() != "send") return false;
      child_->write(program.span());
      child_->read_line();
      return true;
    } catch (const LinkLost& lost) {
      refuse(Fault::device, "the agent could not be copied to {}: {}. {}", name_, lost.what(),
             lost.status == status_of_copy ? "Make room on its disk, in ~/.cache/strop"
                                           : "The link was dropped");
    }
  }

  std::string name_;
  std::unique_ptr<Child> child_;
};

runtime::Device find_on_board(std::string_view id) {
  const BoardAddress board = parse_board(id);
  return agent_on(board)->find(board.device);
}

[[maybe_unused]] const bool finds_boards = (runtime::set_board_finder(find_on_board), true);

}  // namespace

BoardAddress parse_board(std::string_view id) {
  BoardAddress board;
  bool is_sound = id.starts_with(runtime::board_scheme);
  std::string_view rest = id.substr(is_sound ? runtime::board_scheme.size() : 0);
  if (const size_t slash = rest.find('/'); slash != std::string_view::npos) {
    if (slash + 1 < rest.size()) board.device = rest.substr(slash + 1);
    rest = rest.substr(0, slash);
  }
  if (const size_t at = rest.rfind('@'); at != std::string_view::npos) {
    board.user = rest.substr(0, at);
    is_sound = is_sound && is_made_of(board.user, "._-@");
    rest.remove_prefix(at + 1);
  }
  if (const size_t colon = rest.rfind(':'); colon != std::string_view::npos && !rest.ends_with(']')) {
    board.port = rest.substr(colon + 1);
    is_sound = is_sound && !board.port.empty() && board.port.size() <= 5 &&
               board.port.find_first_not_of("0123456789") == std::string::npos &&
               std::stoi(board.port) <= 65535;
    rest = rest.substr(0, colon);
  }
  const bool is_bracketed = rest.starts_with('[') && rest.ends_with(']');
  board.host = is_bracketed ? rest.substr(1, rest.size() - 2) : rest;
  if (!is_sound || !is_made_of(board.host, is_bracketed ? ".:%" : "._-")) {
    refuse(Fault::device,
           "there is no device '{}'. A board is ssh://[USER@]HOST[:PORT][/DEVICE], with names of letters, "
           "digits, '.', '_' and '-' that do not begin with '-'",
           id);
  }
  if (board.device == "auto" || board.device.starts_with(runtime::board_scheme))
    refuse(Fault::device, "'{}' names no device of the board. `strop devices --device {}` lists them", id,
           board);
  return board;
}

std::string to_string(const BoardAddress& board) {
  return format("{}{}{}{}{}{}", runtime::board_scheme, board.user, board.user.empty() ? "" : "@",
                board.host.find(':') == std::string::npos ? board.host : format("[{}]", board.host),
                board.port.empty() ? "" : ":", board.port);
}

std::shared_ptr<Agent> start_agent_on(const BoardAddress& board) {
  std::shared_ptr<Agent> agent = Boarding(board).start(false);
  return agent ? agent : Boarding(board).start(true);
}

std::shared_ptr<Agent> agent_on(const BoardAddress& board) {
  static Turns turns;
  static std::map<std::string, std::shared_ptr<Agent>> agents;
  const std::scoped_lock turn(turns);
  std::shared_ptr<Agent>& agent = agents[to_string(board)];
  if (!agent || !agent->is_alive()) agent = start_agent_on(board);
  return agent;
}

Survey survey_beside(std::string_view id) {
  if (id.starts_with(runtime::board_scheme)) return agent_on(parse_board(id))->survey();
  runtime::find_device(id);
  return {runtime::devices(), runtime::missing_backends()};
}

runtime::Device in_new_agent(std::string_view id) {
  const bool is_on_board = id.starts_with(runtime::board_scheme);
  const std::shared_ptr<Agent> agent = is_on_board ? start_agent_on(parse_board(id)) : start_local_agent();
  return agent->find(is_on_board ? parse_board(id).device : id);
}

}  // namespace strop::remote
