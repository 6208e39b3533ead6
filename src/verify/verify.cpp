// Each result is copied as its launch ends, and the reference goes on from those copies. So a kernel is
// judged on its own inputs, rounding does not build up, and memory that is overwritten too early still shows.
#include "verify/verify.hpp"

#include <algorithm>
#include <set>

#include "graph/elements.hpp"
#include "graph/reference/operations.hpp"
#include "measure/tensors.hpp"
#include "runtime/shapes.hpp"
#include "verify/compare.hpp"
#include "verify/plan.hpp"
#include "verify/sequence.hpp"

namespace strop::verify {
namespace {

using compile::Step;
using graph::Tensor;
using graph::ValueId;
using graph::reference::value_of;

// Thrown through the runtime: nothing after a departure is worth judging.
struct Departed : std::exception {};

// Positions that differ by one element are all shifted, so they are compared as the flags that they stand
// for.
Tensor flags_of(const Tensor& positions, const Extents& extents) {
  Tensor flags = Tensor::zeros(DType::boolean, extents);
  int64_t previous = -1;
  for (const int64_t position : positions.elements<int64_t>()) {
    if (position <= previous || position >= extents[0])
      refuse(Fault::input, "it gives the position {} after {}, among {}", position, previous, extents[0]);
    flags.bytes.writable()[position] = std::byte{1};
    previous = position;
  }
  return flags;
}

// Why a kernel departs, if that is the range of f16. Matrix units round their factors, however they are
// stored.
std::string overflow_note(Reference& reference, bool is_halved) {
  if (const std::vector<std::string> inner = reference.source_of_overflow(); !inner.empty())
    return format(". Inside the kernel, the result of '{}' overflows f16", join(inner, "', '"));
  constexpr double least_overflow = 65520;
  const double factor = reference.greatest_factor();
  const bool is_in_factor = factor >= least_overflow;
  const double value = is_in_factor || !is_halved ? factor : greatest_magnitude(reference.exact());
  if (value < least_overflow) return {};
  return format(
      ". It overflows in f16, which ends at 65504: {} reaches {:.3g}. Use the precision tf32 or f32",
      is_in_factor ? "a factor" : "its result", value);
}

// Where a step and the earlier parts of its group wrote, and whether anything that they read had a NaN.
struct Written {
  size_t storage = 0;
  Bytes memory;
  bool from_nan = false;
};

class Judge {
 public:
  Judge(const graph::Graph& imported, const graph::FusedGraph& fused, const Sequence& sequence,
        const runtime::Model& model, const std::vector<Tensor>& inputs)
      : sequence_(sequence),
        schedule_(sequence.schedule()),
        model_(model),
        plan_(plan_checks(imported, fused, schedule_)) {
    report_.model = model.name();
    for (size_t step = 0; step < schedule_.steps.size(); ++step)
      report_.kernels.push_back({sequence.launch_of(step).name, schedule_.steps[step].launch.nodes});
    for (size_t storage = 0; storage < schedule_.storages.size(); ++storage) {
      const compile::Storage& place = schedule_.storages[storage];
      if (place.space == artifact::Space::segment) copies_[storage] = place.constant;
      if (place.space != artifact::Space::input) continue;
      copies_[storage] = inputs.at(place.index).bytes;
      if (has_nan(inputs[place.index])) with_nan_.insert(storage);
    }
    std::vector<int64_t> symbols(model.artifact().symbols.size());
    runtime::bind_symbols(model.artifact(), measure::views_of(inputs), symbols);
    bind(symbols);
  }

  void observe(const runtime::Observation& ended) {
    const size_t first = sequence_.first_step(ended.launch);
    const size_t end = sequence_.first_step(ended.launch + 1);
    if (first == end) return;
    for (; passed_ < first; ++passed_) {
      for (const size_t storage : plan_.released[passed_]) copies_.erase(storage);
    }
    const graph::Bindings before = bindings_;
    bind(ended.symbols);
    latest_ = end - 1;
    for (size_t step = first; step < end; ++step) {
      // A GPU is launched where the host cannot tell whether it has anything to do.
      if (has_work(step, before)) judge(step, before, ended);
    }
  }

  /// Blames the step that came after the latest to end.
  void blame_failure(const Error& error) {
    size_t next = latest_ ? *latest_ + 1 : 0;
    if (latest_ && has_work(*latest_, bindings_))
      next = schedule_.steps[*latest_].launch.repeats_from.value_or(next);
    while (!has_work(next, bindings_)) ++next;
    ++report_.kernels[next].runs;
    find(next, Verdict::departs, format("ends the run, which the reference does not: {}", error.what()));
  }

  /// Compares the outputs of an ordinary run with what their kernels were seen to write.
  void check_outputs(const std::vector<Tensor>& outputs) {
    for (size_t output = 0; output < outputs.size() && !has_finding(); ++output) {
      const compile::StorageUse& use = schedule_.outputs[output];
      const auto bytes = static_cast<size_t>(std::max<int64_t>(value_of(use.bytes, bindings_), 0));
      if (bytes == 0 || !writers_.contains(use.storage)) continue;
      if (copies_.at(use.storage).text().substr(0, bytes) == outputs[output].bytes.text().substr(0, bytes))
        continue;
      find(writers_.at(use.storage), Verdict::departs,
           format("agrees with the reference when the host waits for each launch, but an ordinary run gives "
                  "another output '{}'",
                  model_.artifact().outputs[output].name));
    }
  }

  [[nodiscard]] bool has_finding() const { return report_.first.has_value(); }

  Report finish() && {
    if (!report_.first) return std::move(report_);
    std::vector<KernelCheck>& kernels = report_.kernels;
    kernels.erase(
        std::remove_if(kernels.begin() + static_cast<ptrdiff_t>(*report_.first) + 1, kernels.end(),
                       [](const KernelCheck& kernel) { return kernel.verdict != Verdict::departs; }),
        kernels.end());
    return std::move(report_);
  }

 private:
  void bind(std::span<const int64_t> symbols) {
    for (size_t i = 0; i < symbols.size(); ++i) bindings_[name_of(model_.artifact().symbols[i])] = symbols[i];
  }

  [[nodiscard]] bool has_work(size_t step, const graph::Bindings& bindings) const {
    const artifact::Launch& own = schedule_.steps.at(step).launch;
    return value_of(own.condition, bindings) >= 1 && value_of(own.tasks, bindings) >= 1;
  }

  void judge(size_t position, const graph::Bindings& before, const runtime::Observation& ended) {
    const Step& step = schedule_.steps[position];
    KernelCheck& kernel = report_.kernels[position];
    ++kernel.runs;
    kernel.verdict = std::max(kernel.verdict, Verdict::agrees);
    try {
      check_sizes(step, before);
      const Written written = written_by(position, ended);
      if (step.part + 1 < step.parts) {
        kernel.verdict = Verdict::deferred;
        unfinished_[step.group] = {written.storage, Bytes::copy_of(written.memory.span()), written.from_nan};
        return;
      }
      if (step.group != nullptr)
        check_result(position, plan_.checks[position], step.group->result(), written);
      for (size_t i = 0; i < step.loop_results.size() && kernel.verdict != Verdict::departs; ++i) {
        const ValueId result = step.loop_results[i];
        check_result(position, plan_.loop_checks.at(position)[i], result,
                     written_by(position, ended, schedule_.storage_of.at({step.region, result})));
      }
      if (step.copy) check_copy(step, written);
      if (written.memory.size() > 0 && copies_.contains(written.storage))
        writers_[written.storage] = position;
    } catch (const Error& error) {
      find(position, Verdict::departs, format("departs from the reference: {}", error.what()));
    }
    if (kernel.verdict == Verdict::departs) throw Departed();
  }

  void find(size_t step, Verdict verdict, const std::string& what) {
    KernelCheck& kernel = report_.kernels[step];
    std::string others;
    for (const size_t earlier : plan_.checks[step].deferred) {
      others += format(" or '{}'", report_.kernels[earlier].name);
      for (const std::string& node : report_.kernels[earlier].nodes) {
        if (std::ranges::count(kernel.nodes, node) == 0) kernel.nodes.push_back(node);
      }
    }
    kernel.verdict = verdict;
    const std::string nodes =
        kernel.nodes.empty() ? "" : format(", of the nodes '{}',", join(kernel.nodes, "', '"));
    kernel.finding = format("kernel '{}'{}{} {}", kernel.name, others, nodes, what);
    if (!report_.first) report_.first = step;
  }

  void check_sizes(const Step& step, const graph::Bindings& before) const {
    for (const auto& [symbol, value] : step.assignments) check_size(symbol, value_of(value, before));
  }

  void check_size(const Index& symbol, int64_t expected) const {
    if (const int64_t size = value_of(symbol, bindings_); size != expected)
      refuse(Fault::input, "it sets '{}' to {}, but should to {}", name_of(symbol), size, expected);
  }

  // A stored value, in row-major order.
  [[nodiscard]] Tensor copy_of(const graph::FusedGraph& region, ValueId value) const {
    const TensorType& type = region.graph[value].type;
    const Extents extents = graph::extents_of(type.shape, bindings_);
    const auto bytes = static_cast<size_t>(element_count(extents) * size_of(type.dtype));
    if (bytes == 0) return Tensor::zeros(type.dtype, extents);
    const auto copy = copies_.find(schedule_.storage_of.at({&region, value}));
    if (copy == copies_.end() || copy->second.size() < bytes)
      refuse(Fault::input, "it needs a value that no kernel has stored");
    return {type.dtype, extents, copy->second.slice(0, bytes)};
  }

  // `wanted` picks among several storages that the step writes.
  [[nodiscard]] Written written_by(size_t position, const runtime::Observation& ended,
                                   std::optional<size_t> wanted = {}) const {
    const Step& step = schedule_.steps[position];
    const auto earlier = unfinished_.find(step.group);
    Written written = step.part > 0 && earlier != unfinished_.end() ? earlier->second : Written{};
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      const auto* use = std::get_if<compile::StorageUse>(&step.arguments[i]);
      if (use == nullptr || schedule_.storages[use->storage].is_temporary) continue;
      if (use->written) {
        if (use->storage != wanted.value_or(use->storage)) continue;
        written.storage = use->storage;
        written.memory = {nullptr,
                          {sequence_.argument(position, i, ended),
                           static_cast<size_t>(schedule_.storages[use->storage].bytes)}};
      } else {
        written.from_nan = written.from_nan || with_nan_.contains(schedule_.whole_of(use->storage));
      }
    }
    return written;
  }

  void check_copy(const Step& step, const Written& written) {
    const Tensor source = copy_of(*step.copy->region, step.copy->value);
    const auto offset = static_cast<size_t>(value_of(step.copy->offset, bindings_) * size_of(source.dtype));
    // The launch that sets the loop's sizes is about to end the run.
    if (offset + source.bytes.size() > written.memory.size()) return;
    if (!std::ranges::equal(source.bytes.span(), written.memory.span().subspan(offset, source.bytes.size())))
      refuse(Fault::input, "its copy differs from the original");
    Bytes& copy = copies_[written.storage];
    if (copy.size() < written.memory.size()) copy = Bytes::allocate(written.memory.size());
    std::ranges::copy(source.bytes.span(), copy.writable() + offset);
    if (written.from_nan) with_nan_.insert(written.storage);
  }

  // Keeps a copy of a launch's result, and of the concat that it lies in, which may have no launch of its
  // own.
  Tensor take_result(const Step& step, ValueId result, const Written& written) {
    Tensor found = stored_value(*step.region, result, written.memory.data(), bindings_);
    if (found.bytes.size() == 0) return found;
    copies_[written.storage] = found.bytes;
    if (const compile::Storage& part = schedule_.storages[written.storage]; part.whole) {
      const ValueId whole = step.region->placement_of(result).whole;
      copies_[*part.whole] =
          stored_value(*step.region, whole, written.memory.data() - part.offset, bindings_).bytes;
    }
    return found;
  }

  // What a lower precision lets the step round, beyond its result.
  void allow_rounding_of(const Step& step, Reference& reference) const {
    if (model_.program().precision() != "f32") reference.allow_half_factors();
    const graph::Group* inner = step.group != nullptr ? step.group->inner.get() : nullptr;
    for (; inner != nullptr; inner = inner->inner.get()) {
      const std::optional<ValueId> origin = step.region->graph[inner->result()].origin;
      if (origin && step.region->halved.contains(inner->result())) reference.allow_halved(*origin);
    }
  }

  void check_result(size_t position, const Check& check, ValueId result, const Written& written) {
    const Step& step = schedule_.steps[position];
    KernelCheck& kernel = report_.kernels[position];
    Reference::Values given;
    for (size_t i = 0; i < check.holders.size(); ++i)
      given[check.cone.given[i]] = copy_of(*step.region, check.holders[i]);
    Tensor found = take_result(step, result, written);
    const bool gives_nan = has_nan(found);
    if (gives_nan) with_nan_.insert(schedule_.whole_of(written.storage));
    const bool is_first_nan = gives_nan && !written.from_nan && !has_finding();
    constexpr std::string_view nan_finding = "is the first to give a NaN";
    if (!check.origin) {
      if (kernel.verdict == Verdict::agrees) kernel.verdict = Verdict::deferred;
      if (is_first_nan) find(position, Verdict::gives_nan, std::string(nan_finding));
      return;
    }

    ValueId judged = *check.origin;
    const graph::Node& node = (*check.graph)[judged];
    if (const auto* size = node.as<graph::BindSize>()) check_size(size->symbol, found.elements<int64_t>()[0]);
    if (node.is<graph::Compact>() && !check.cone.computed.empty()) {
      judged = node.inputs[0];
      found = flags_of(found, graph::extents_of((*check.graph)[judged].type.shape, bindings_));
    }
    Reference reference(*check.graph, check.cone, judged, std::move(given), bindings_);
    allow_rounding_of(step, reference);
    if (found.bytes.size() == 0) {
      reference.exact();  // it may be a requirement
      return;
    }
    const bool is_halved = step.region->halved.contains(result);
    const Element worst =
        worst_element(found, is_halved ? DType::f16 : (*check.graph)[judged].type.dtype, reference);
    if (!kernel.worst || worst.share() > kernel.worst->share()) kernel.worst = worst;
    if (worst.share() > 1) {
      find(
          position, Verdict::departs,
          format("departs from the reference: element [{}] is {}, but should be {}. The error is {:.3g}, and "
                 "the tolerance {:.3g}{}",
                 join(worst.position, ", "), worst.found, worst.expected, worst.error, worst.tolerance,
                 model_.program().precision() == "f16" ? overflow_note(reference, is_halved) : ""));
    } else if (is_first_nan) {
      const std::vector<std::string> sources = reference.source_of_nan();
      find(position, Verdict::gives_nan,
           sources.empty()
               ? std::string(nan_finding)
               : format("{}. So does the reference, in '{}'", nan_finding, join(sources, "', '")));
    }
  }

  const Sequence& sequence_;
  const compile::Schedule& schedule_;
  const runtime::Model& model_;
  Plan plan_;
  Report report_;
  graph::Bindings bindings_;
  std::map<size_t, Bytes> copies_;  // by storage
  std::set<size_t> with_nan_;
  std::map<size_t, size_t> writers_;  // the latest step to write each storage
  std::map<const graph::Group*, Written> unfinished_;
  size_t passed_ = 0;  // the steps before this one have released their copies
  std::optional<size_t> latest_;
};

bool interpreter_fails(const graph::Graph& imported, const std::vector<Tensor>& inputs) {
  try {
    interpret(imported, inputs);
    return false;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

Report verify(const graph::Graph& imported, const std::vector<Target>& targets,
              const std::shared_ptr<const runtime::Model>& model, const std::vector<Tensor>& inputs,
              const std::function<void()>& poll) {
  const std::vector<runtime::TensorView> views = measure::views_of(inputs);
  const std::vector<Tensor> outputs = measure::allocate_outputs(*model, views);

  const artifact::Program& program = model->program();
  const auto target = std::ranges::find(targets, program.target, &Target::name);
  ensure(target != targets.end(), "a model is verified for a target that it lacks");
  // Compiling is deterministic, so its stages tell what each launch of the loaded program computes.
  const compile::Decisions choices(program.choices);
  const graph::FusedGraph fused = compile::optimise(imported, *target, choices);
  const Sequence sequence(compile::schedule(fused, *target, compile::best_estimate, choices), *target,
                          program);

  Judge judge(imported, fused, sequence, *model, inputs);
  runtime::Context context(model);
  try {
    context.run_observed(views, measure::views_of(outputs), [&](const runtime::Observation& ended) {
      judge.observe(ended);
      if (poll) poll();
    });
    // Waiting for each launch would hide a missing barrier, and no launch shows the last copy.
    if (program.gpu && !judge.has_finding()) {
      context.run(views, measure::views_of(outputs));
      judge.check_outputs(outputs);
    }
  } catch (const Departed&) {
    return std::move(judge).finish();
  } catch (const Error& error) {
    if (!judge.has_finding()) {
      if (error.fault() != Fault::input || interpreter_fails(imported, inputs)) throw;
      judge.blame_failure(error);
    }
  }
  return std::move(judge).finish();
}

}  // namespace strop::verify
