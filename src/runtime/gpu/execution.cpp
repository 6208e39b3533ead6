// A run walks the launches on the host, which takes a few nanoseconds for each, and queues commands until a
// wait. Equal sizes give equal lists, and the driver replays those.
#include "runtime/gpu/execution.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "artifact/validate.hpp"
#include "base/arithmetic.hpp"
#include "base/interruption.hpp"
#include "runtime/clock.hpp"
#include "runtime/drivers/cpu/thread_pool.hpp"
#include "runtime/status.hpp"
#include "runtime/views.hpp"

namespace strop::runtime::gpu {
namespace {

using artifact::Action;
using artifact::Argument;
using artifact::Launch;

// A loop that needs no wait still gets one after this many commands, or their list would have no bound.
constexpr size_t most_commands_in_loop = 1024;
// In seconds. After it, the host stops polling and waits for the whole run.
constexpr double longest_wait_for_status = 5e-3;

bool touches(const Argument& place, std::span<const Argument> others) {
  return std::ranges::any_of(others, [&](const Argument& other) {
    return place.space == other.space && place.index == other.index &&
           place.offset < other.offset + other.bytes && other.offset < place.offset + place.bytes;
  });
}

bool uploads_inputs(const Launch& launch, const artifact::GpuProgram& program) {
  return launch.action == Action::upload && touches(launch.arguments[0], program.inputs);
}

// Whether the host has no use for the inputs, and their uploads carry nothing else.
bool only_device_needs_inputs(const artifact::Program& program) {
  std::vector<Argument> inputs = program.gpu->inputs;
  std::vector<Argument> on_host = program.gpu->outputs;
  for (const Launch& launch : program.launches) {
    if (uploads_inputs(launch, *program.gpu)) inputs.push_back(launch.arguments[0]);
    if (launch.action == Action::host)
      on_host.insert(on_host.end(), launch.arguments.begin(), launch.arguments.end());
  }
  return std::ranges::none_of(inputs, [&](const Argument& input) { return touches(input, on_host); });
}

}  // namespace

Execution::Execution(const artifact::Artifact& artifact, const artifact::Program& program,
                     const LoadedProgram& loaded, const Bytes& code, int threads)
    : artifact_(artifact),
      program_(program),
      gpu_(*program.gpu),
      connection_(loaded.connection),
      threads_(threads),
      scratch_(artifact, program, threads),
      batch_(loaded.kernels->queue()),
      table_(artifact.symbols.size() + artifact::status_words),
      observed_(program.launches.size()) {
  if (batch_.queue().sharing() != nullptr) {
    ports_.emplace(artifact, program, connection_);
    keeps_table_ =
        std::ranges::all_of(program.launches, [](const Launch& each) { return each.binds.empty(); });
  }
  for (const auto& [residence, bytes] : gpu_.blocks) {
    Buffer* buffer = loaded.weights[blocks_.size()].get();
    if (buffer == nullptr && ports_) buffer = ports_->buffer_of(blocks_.size());
    if (buffer == nullptr)
      buffer = owned_.emplace_back(connection_.allocate(padded_bytes(bytes), residence)).get();
    blocks_.push_back(buffer);
  }
  const auto has_window = [&](const Argument& place) { return blocks_[place.index]->window() != nullptr; };
  uses_window_ = !ports_ && std::ranges::all_of(gpu_.inputs, has_window) &&
                 (gpu_.table.bytes == 0 || has_window(gpu_.table)) && only_device_needs_inputs(program);
  const SymbolSlots slots = slots_of(artifact.symbols);
  for (const Launch& launch : program.launches) {
    prepared_.push_back(prepare(launch, slots, code));
    failures_.insert(failures_.end(), launch.failures.begin(), launch.failures.end());
    if (launch.action == Action::host && launch.tasks.bounds().max > 1) cpu::prepare_threads(threads);
  }
  for (const artifact::Port& output : artifact.outputs) {
    std::vector<Formula>& shape = output_shapes_.emplace_back();
    for (const Index& extent : output.type.shape) shape.emplace_back(extent, slots);
  }
}

Execution::Prepared Execution::prepare(const Launch& launch, const SymbolSlots& slots, const Bytes& code) {
  Prepared ready{{launch.condition, slots}, {launch.tasks, slots}};
  for (const Index& symbol : launch.binds) ready.binds.push_back(slots.at(name_of(symbol)));
  std::ranges::sort(ready.binds);
  if (launch.action == Action::device) {
    std::vector<Range> ranges;
    for (const Argument& argument : launch.arguments) {
      // An empty argument is never touched, and may lie at the very end of its block.
      const bool is_empty = argument.bytes == 0;
      ranges.push_back({blocks_[argument.index], is_empty ? 0 : argument.offset, padded_bytes(argument.bytes),
                        argument.written && !is_empty});
    }
    ready.call = batch_.queue().prepare(launch.kernel, ranges);
    return ready;
  }
  if (launch.action != Action::host) return ready;
  ready.kernel = cpu::entry_of(program_.kernels[launch.kernel], code);
  for (const Argument& argument : launch.arguments) ready.addresses.push_back(host_side(argument));
  return ready;
}

std::byte* Execution::entrance(const Argument& argument) const {
  return uses_window_ ? blocks_[argument.index]->window() + argument.offset : host_side(argument);
}

std::byte* Execution::host_side(const Argument& argument) const {
  if (argument.space == artifact::Space::segment) return artifact_.segments[argument.index].writable();
  return blocks_[argument.index]->host() + argument.offset;
}

Range Execution::table_words(size_t first, size_t count, bool written) const {
  return {blocks_[gpu_.table.index], gpu_.table.offset + static_cast<int64_t>(first * sizeof(int64_t)),
          static_cast<int64_t>(count * sizeof(int64_t)), written};
}

void Execution::run(std::span<const int64_t> symbols, std::span<const TensorView> inputs,
                    std::span<const TensorView> outputs, const Watch& watch, std::optional<Stream> stream) {
  const auto began = std::chrono::steady_clock::now();
  if (watch.observer != nullptr) std::ranges::fill(observed_, Trace::Launch{});
  batch_.start(watch.observer != nullptr ? Watch{.launches = observed_} : watch);
  if (ports_) share(inputs, outputs, stream);
  start(symbols, inputs);
  if (watch.stages != nullptr) watch.stages->upload = seconds_since(began);

  walk(watch.observer);
  table_is_current_ = keeps_table_;

  const auto ended = std::chrono::steady_clock::now();
  finish(outputs);
  if (watch.stages == nullptr) return;
  watch.stages->download += seconds_since(ended);
  watch.stages->outside_driver += seconds_since(began);
}

void Execution::share(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                      std::optional<Stream> stream) {
  may_leave_ = stream && !ports_->awaits(outputs);
  // Whatever wrote a tensor on the device did so in the default stream, unless the caller names another.
  if (std::ranges::any_of(inputs, is_on_card) || std::ranges::any_of(outputs, is_on_card))
    stream = stream.value_or(nullptr);
  sharing().use(stream);
  if (stream && connection_.is_captured(*stream) &&
      (gpu_.table.bytes > 0 || !ports_->are_all_in_place(inputs, outputs))) {
    refuse(Fault::input,
           "the stream is being captured, but this run needs the host. A CUDA graph takes a model of fixed "
           "sizes that cannot fail, on dense tensors on the device that are aligned to 16 bytes and do not "
           "overlap. Call it outside the graph");
  }
  // The run before may still be copying from the host's sides.
  if (ports_->involves_host(inputs, outputs)) sharing().finish();
  ports_->before_run(blocks_, batch_.queue(), inputs, outputs);
}

void Execution::start(std::span<const int64_t> symbols, std::span<const TensorView> inputs) {
  const bool is_current =
      std::exchange(table_is_current_, false) && std::ranges::equal(symbols, this->symbols());
  std::fill(std::ranges::copy(symbols, table_.begin()).out, table_.end(), 0);
  awaits_report_ = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].card) copy_to_dense(inputs[i], entrance(gpu_.inputs[i]));
  }
  if (gpu_.table.bytes == 0 || prepared_.empty() || is_current) return;
  await_runs();
  // Not by a command, so that the commands are the same for all sizes that need the same work-groups.
  const auto bytes = static_cast<size_t>(gpu_.table.bytes);
  std::memset(entrance(gpu_.table), 0, bytes);
  std::memcpy(entrance(gpu_.table), table_.data(), symbols.size_bytes());
  if (!uses_window_) batch_.add(0, Command::Kind::upload, table_words(0, bytes / sizeof(int64_t), true));
  // Apart, so that the list which follows is the same as where the table is current.
  if (keeps_table_) batch_.enqueue();
  has_sent_table_ = true;
}

void Execution::walk(const Observer* observer) {
  for (size_t next = 0; next < prepared_.size();) {
    const size_t index = next++;
    const Launch& launch = program_.launches[index];
    const Prepared& ready = prepared_[index];
    if (ready.condition(table_) < 1) continue;
    const int64_t tasks = launch.action == Action::wait ? 1 : ready.tasks(table_);
    if (tasks < 1) continue;

    perform(index, tasks);
    batch_.count(index);
    if (observer != nullptr) observe(index, *observer);
    if (!launch.repeats_from) continue;
    check_interruption();
    if (batch_.size() >= most_commands_in_loop) wait(index);
    if (ready.condition(table_) >= 1) next = *launch.repeats_from;
  }
  if (batch_.size() > 0) wait(prepared_.size() - 1);
}

bool Execution::spares_copy(const Launch& launch) const {
  if (uses_window_) return uploads_inputs(launch, gpu_);
  const PortBuffer* port = ports_ ? ports_->buffer_of(launch.arguments[0].index) : nullptr;
  return port != nullptr && port->stays_on_device;
}

void Execution::perform(size_t index, int64_t tasks) {
  const Launch& launch = program_.launches[index];
  switch (launch.action) {
    case Action::host: run_on_host(index, tasks); break;
    case Action::device: {
      if (tasks > most_groups(program_.gpu->api))
        artifact::refuse_plan(format("launch '{}' has {} work-groups", launch.name, tasks));
      Command& command = batch_.add(index, Command::Kind::launch);
      command.call = prepared_[index].call;
      command.groups = tasks;
      if (launch.binds.empty() && launch.failures.empty()) break;
      awaits_report_ = true;
      reporters_ = batch_.size();
      break;
    }
    case Action::upload:
    case Action::download: {
      const Argument& place = launch.arguments[0];
      const bool is_upload = launch.action == Action::upload;
      const Range range{blocks_[place.index], place.offset, round_up(std::min(tasks, place.bytes), 4),
                        is_upload};
      if (range.bytes > 0 && !spares_copy(launch))
        batch_.add(index, is_upload ? Command::Kind::upload : Command::Kind::download, range);
      break;
    }
    case Action::wait: wait(index); break;
  }
}

void Execution::run_on_host(size_t index, int64_t tasks) {
  const Prepared& ready = prepared_[index];
  batch_.charge(index,
                cpu::run_step({ready.kernel, ready.addresses.data(), tasks}, table_, scratch_, threads_));
  if (table_[symbols().size()] != 0) {
    // A queued launch came earlier, so its failure would be the one to tell.
    const std::vector<int64_t> own = table_;
    if (awaits_report_) wait(index);
    table_ = own;
    check_status(program_.launches[index].failures);
  }
  if (gpu_.table.bytes == 0) return;
  // Only its own words, since queued launches may be about to set the others.
  constexpr size_t most_words = 1024;
  const std::vector<size_t>& slots = ready.binds;
  for (size_t first = 0, count = 0; first < slots.size(); first += count) {
    count = 1;
    while (first + count < slots.size() && slots[first + count] == slots[first] + count && count < most_words)
      ++count;
    const std::span words = std::span(table_).subspan(slots[first], count);
    batch_.add(index, Command::Kind::write, table_words(slots[first], count, true))
        .words.assign(words.begin(), words.end());
  }
}

void Execution::wait(size_t index) {
  if (may_leave_ && index + 1 == prepared_.size() && (keeps_table_ || !awaits_report_)) {
    leave(index);
    return;
  }
  const bool reports = std::exchange(awaits_report_, false);
  if (reports) batch_.add(index, Command::Kind::download, table_words(0, table_.size(), false));
  batch_.submit();
  if (!reports) return;
  std::memcpy(table_.data(), host_side(gpu_.table), std::span(table_).size_bytes());
  check_status(failures_);
}

// The launches that can fail are mostly the first, such as a lookup of embeddings. The status comes back
// beside those that follow, and the host waits for nothing more.
void Execution::leave(size_t index) {
  if (!std::exchange(awaits_report_, false)) {
    batch_.enqueue();
    return;
  }
  const size_t first = symbols().size();
  const Range range = table_words(first, artifact::status_words, false);
  auto* words = reinterpret_cast<int64_t*>(range.buffer->host() + range.offset);
  // The table's upload may be under way, and must not take the mark along.
  if (std::exchange(has_sent_table_, false)) sharing().finish();
  constexpr int64_t unreported = -1;
  const std::atomic_ref status(words[0]);
  status = unreported;
  batch_.add(index, Command::Kind::download, range);
  batch_.advance_latest(reporters_);
  batch_.enqueue();
  const auto began = std::chrono::steady_clock::now();
  while (status == unreported && seconds_since(began) < longest_wait_for_status) continue;
  if (status == 0) return;
  sharing().finish();
  std::copy_n(words, artifact::status_words, table_.begin() + static_cast<ptrdiff_t>(first));
  check_status(failures_);
}

void Execution::check_status(std::span<const Failure> failures) const {
  const std::span status = std::span(table_).last(artifact::status_words);
  if (status[0] != 0) refuse_for(failures, status);
}

void Execution::observe(size_t index, const Observer& observer) {
  wait(index);
  const Launch& launch = program_.launches[index];
  std::vector<void*> addresses;
  std::vector<Bytes> copies;
  for (const Argument& argument : launch.arguments) {
    // Not from `prepared_`: a port's block gets its memory only when a run needs it.
    if (launch.action != Action::device) {
      addresses.push_back(host_side(argument));
      continue;
    }
    const Bytes& copy = copies.emplace_back(Bytes::allocate(static_cast<size_t>(argument.bytes)));
    if (argument.bytes > 0)
      connection_.read(*blocks_[argument.index], argument.offset, {copy.writable(), copy.size()});
    addresses.push_back(copy.writable());
  }
  observer({index, std::exchange(observed_[index].seconds, 0), addresses, symbols()});
}

void Execution::finish(std::span<const TensorView> outputs) {
  const auto deliver = [&](size_t output, const TensorView& view) {
    if (view.card) {
      ports_->deliver(blocks_, batch_.queue(), output, view);
    } else {
      copy_from_dense(host_side(gpu_.outputs[output]), view);
    }
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorView& view = outputs[i];
    if (!is_usable_in_place(view)) {
      deliver(i, view);
      continue;
    }
    // A result whose size depends on data may be far smaller than its buffer.
    int64_t bytes = size_of(view.dtype);
    for (size_t axis = 0; axis < view.shape.size(); ++axis)
      bytes *= std::clamp<int64_t>(output_shapes_[i][axis](table_), 0, view.shape[axis]);
    deliver(i, {view.data, DType::u8, {&bytes, 1}, {}, view.card});
  }
  if (!may_leave_) await_runs();
}

}  // namespace strop::runtime::gpu
