#include "support/execute.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "artifact/file.hpp"
#include "base/os.hpp"
#include "support/gpus.hpp"
#include "support/guarded_run.hpp"
#include "support/scratch_folder.hpp"
#include "support/tensor_file.hpp"
#include "target/host.hpp"

namespace strop::testing {
namespace {

bool is_foreign(Isa isa) { return is_arm(isa) != host_runs(Isa::aarch64); }

std::string signal_name(int number) {
  return number == SIGSEGV ? "SIGSEGV" : number == SIGILL ? "SIGILL" : strsignal(number);
}

// Returns the wait status. Standard error goes to `log`.
int spawn_and_wait(std::vector<std::string> command, const std::filesystem::path& log) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int failure =
      posix_spawn(&child, command.front().c_str(), &actions, nullptr, arguments.data(), os::environment());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw std::system_error(failure, std::generic_category(), command.front());
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), command.front());
  }
  return status;
}

std::vector<graph::Tensor> run_runner(std::vector<std::string> command, const artifact::Artifact& artifact,
                                      const std::vector<graph::Tensor>& inputs, int threads) {
  const ScratchFolder folder;
  artifact::save(artifact, folder / "model.strop", Durability::unsynced);
  write_tensors(folder / "inputs", inputs);
  command.insert(command.end(),
                 {folder / "model.strop", std::to_string(threads), folder / "inputs", folder / "outputs"});
  const int status = spawn_and_wait(command, folder / "log");
  if (status == 0) return read_tensors(folder / "outputs");
  const std::string ending = WIFSIGNALED(status) ? format("was killed by {}", signal_name(WTERMSIG(status)))
                                                 : format("ended with status {}", WEXITSTATUS(status));
  throw std::runtime_error(format("the runner {}: {}", ending, read_file(folder / "log").text()));
}

}  // namespace

std::optional<std::string> why_not_executable(Isa isa) {
  if (host_runs(isa)) return std::nullopt;
  if (level_of(isa) == Isa::x86_64_v4) return "this processor lacks AVX-512, and qemu does not emulate it";
  if (!is_foreign(isa)) return format("this processor does not run {}", isa);
  if (!std::string_view(STROP_CROSS_RUNNER).empty()) return std::nullopt;
  return format("running {} code needs qemu-user and a cross g++, which the build did not find", isa);
}

std::vector<graph::Tensor> execute(const artifact::Artifact& artifact,
                                   const std::vector<graph::Tensor>& inputs, int threads) {
  if (artifact.programs.at(0).gpu) return guarded_run(load_on_gpu(artifact), inputs);
  const auto emulated = [](Isa isa) { return is_foreign(isa) && !why_not_executable(isa); };
  if (std::ranges::any_of(artifact.programs, host_runs, &artifact::Program::isa) ||
      std::ranges::none_of(artifact.programs, emulated, &artifact::Program::isa)) {
    return guarded_run(artifact, inputs, threads);
  }
  // An old Arm core, so that an instruction from a later extension stops the run.
  const bool has_dots = artifact.programs[0].isa == Isa::aarch64_dotprod;
  const std::string cpu = !is_foreign(Isa::aarch64) ? "max" : has_dots ? "cortex-a76" : "cortex-a53";
  return run_runner({STROP_CROSS_QEMU, "-cpu", cpu, "-L", STROP_CROSS_LIBRARIES, STROP_CROSS_RUNNER},
                    artifact, inputs, threads);
}

std::optional<std::string> why_no_emulated_cpu() {
  if (is_foreign(Isa::x86_64)) return why_not_executable(Isa::x86_64);
  if (!std::string_view(STROP_QEMU_X86_64).empty()) return std::nullopt;
  return "emulating an older processor needs qemu-user, and a build without sanitizers";
}

std::vector<graph::Tensor> execute_on_cpu(const std::string& qemu_cpu, const artifact::Artifact& artifact,
                                          const std::vector<graph::Tensor>& inputs, int threads) {
  std::vector<std::string> command{STROP_QEMU_X86_64, "-cpu", qemu_cpu + ",check=off"};
  if (is_foreign(Isa::x86_64)) {
    command.insert(command.end(), {"-L", STROP_CROSS_LIBRARIES, STROP_CROSS_RUNNER});
  } else {
    command.emplace_back(STROP_NATIVE_RUNNER);
  }
  return run_runner(command, artifact, inputs, threads);
}

}  // namespace strop::testing
