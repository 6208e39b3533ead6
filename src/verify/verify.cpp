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

class Judge {
 public:
  Judge(const graph::Graph& imported, const graph::FusedGraph& fused, const compile::Schedule& schedule,
        const runtime::Model& model, const std::vector<Tensor>& inputs)
      : schedule_(schedule), model_(model), plan_(plan_checks(imported, fused, schedule)) {
    report_.model = model.name();
    for (const artifact::Launch& launch : model.program().launches)
      report_.kernels.push_back({launch.name, launch.nodes});
    for (size_t storage = 0; storage < schedule.storages.size(); ++storage) {
      const compile::Storage& place = schedule.storages[storage];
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
    for (; passed_ < ended.launch; ++passed_) {
      for (const size_t storage : plan_.released[passed_]) copies_.erase(storage);
    }
    const Step& step = schedule_.steps[ended.launch];
    const graph::Bindings before = bindings_;
    bind(ended.symbols);
    latest_ = ended.launch;
    KernelCheck& kernel = report_.kernels[ended.launch];
    ++kernel.runs;
    kernel.verdict = std::max(kernel.verdict, Verdict::agrees);
    try {
      check_sizes(step, before);
      if (step.group != nullptr) check_result(ended);
      if (step.copy) check_copy(step, ended);
    } catch (const Error& error) {
      find(ended.launch, Verdict::departs, format("departs from the reference: {}", error.what()));
    }
    if (kernel.verdict == Verdict::departs) throw Departed();
  }

  /// Blames the launch that came after the latest to end.
  void blame_failure(const Error& error) {
    const std::vector<artifact::Launch>& launches = model_.program().launches;
    const auto holds = [&](const Index& index) { return value_of(index, bindings_) >= 1; };
    size_t next = latest_ ? *latest_ + 1 : 0;
    if (latest_ && holds(launches[*latest_].condition)) next = launches[*latest_].repeats_from.value_or(next);
    while (!holds(launches.at(next).condition) || !holds(launches[next].tasks)) ++next;
    ++report_.kernels[next].runs;
    find(next, Verdict::departs, format("ends the run, which the reference does not: {}", error.what()));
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

  void find(size_t launch, Verdict verdict, const std::string& what) {
    KernelCheck& kernel = report_.kernels[launch];
    std::string others;
    for (const size_t earlier : plan_.checks[launch].deferred) {
      others += format(" or '{}'", report_.kernels[earlier].name);
      for (const std::string& node : report_.kernels[earlier].nodes) {
        if (std::ranges::count(kernel.nodes, node) == 0) kernel.nodes.push_back(node);
      }
    }
    kernel.verdict = verdict;
    const std::string nodes =
        kernel.nodes.empty() ? "" : format(", of the nodes '{}',", join(kernel.nodes, "', '"));
    kernel.finding = format("kernel '{}'{}{} {}", kernel.name, others, nodes, what);
    if (!report_.first) report_.first = launch;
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

  // Where a launch wrote, and whether anything that it read had a NaN.
  struct Written {
    size_t storage = 0;
    std::span<const std::byte> memory;
    bool from_nan = false;
  };

  [[nodiscard]] Written written_by(const runtime::Observation& ended) const {
    Written written;
    for (size_t i = 0; i < ended.arguments.size(); ++i) {
      const auto* use = std::get_if<compile::StorageUse>(&schedule_.steps[ended.launch].arguments[i]);
      if (use == nullptr) continue;
      if (use->written) {
        written.storage = use->storage;
        written.memory = {static_cast<const std::byte*>(ended.arguments[i]),
                          static_cast<size_t>(schedule_.storages[use->storage].bytes)};
      } else {
        written.from_nan = written.from_nan || with_nan_.contains(use->storage);
      }
    }
    return written;
  }

  void check_copy(const Step& step, const runtime::Observation& ended) {
    const Written written = written_by(ended);
    const Tensor source = copy_of(*step.copy->region, step.copy->value);
    const auto offset = static_cast<size_t>(value_of(step.copy->offset, bindings_) * size_of(source.dtype));
    // The launch that sets the loop's sizes is about to end the run.
    if (offset + source.bytes.size() > written.memory.size()) return;
    if (!std::ranges::equal(source.bytes.span(), written.memory.subspan(offset, source.bytes.size())))
      refuse(Fault::input, "its copy differs from the original");
    Bytes& copy = copies_[written.storage];
    if (copy.size() < written.memory.size()) copy = Bytes::allocate(written.memory.size());
    std::ranges::copy(source.bytes.span(), copy.writable() + offset);
    if (written.from_nan) with_nan_.insert(written.storage);
  }

  // Keeps a copy of a launch's result, undone from its layout.
  Tensor take_result(const Step& step, const Written& written) {
    const ValueId result = step.group->result();
    const TensorType& type = step.region->graph[result].type;
    const Extents extents = graph::extents_of(type.shape, bindings_);
    const auto bytes = static_cast<size_t>(element_count(extents) * size_of(type.dtype));
    if (bytes == 0) return Tensor::zeros(type.dtype, extents);
    if (bytes > written.memory.size())
      refuse(Fault::input, "its result's shape {} is out of range", to_shape(extents));
    const Tensor stored{type.dtype, extents, Bytes::copy_of(written.memory.first(bytes))};
    const Shape strides = graph::strides_of(type.shape, step.region->orders[result]);
    Tensor found = graph::reference::copy_strided(stored, extents, 0, graph::extents_of(strides, bindings_));
    copies_[written.storage] = found.bytes;
    return found;
  }

  void check_result(const runtime::Observation& ended) {
    const Step& step = schedule_.steps[ended.launch];
    const Check& check = plan_.checks[ended.launch];
    KernelCheck& kernel = report_.kernels[ended.launch];
    Reference::Values given;
    for (size_t i = 0; i < check.holders.size(); ++i)
      given[check.cone.given[i]] = copy_of(*step.region, check.holders[i]);
    const Written written = written_by(ended);
    Tensor found = take_result(step, written);
    const bool gives_nan = has_nan(found);
    if (gives_nan) with_nan_.insert(written.storage);
    const bool is_first_nan = gives_nan && !written.from_nan && !has_finding();
    constexpr std::string_view nan_finding = "is the first to give a NaN";
    if (!check.origin) {
      if (kernel.verdict == Verdict::agrees) kernel.verdict = Verdict::deferred;
      if (is_first_nan) find(ended.launch, Verdict::gives_nan, std::string(nan_finding));
      return;
    }

    ValueId judged = *check.origin;
    const graph::Node& node = (*check.graph)[judged];
    if (const auto* size = node.as<graph::BindSize>()) check_size(size->symbol, found.elements<int64_t>()[0]);
    if (node.as<graph::Compact>() != nullptr && !check.cone.computed.empty()) {
      judged = node.inputs[0];
      found = flags_of(found, graph::extents_of((*check.graph)[judged].type.shape, bindings_));
    }
    Reference reference(*check.graph, check.cone, judged, std::move(given), bindings_);
    if (found.bytes.size() == 0) {
      reference.exact();  // it may be a requirement
      return;
    }
    const Element worst = worst_element(found, (*check.graph)[judged].type.dtype, reference);
    if (!kernel.worst || worst.share() > kernel.worst->share()) kernel.worst = worst;
    if (worst.share() > 1) {
      find(
          ended.launch, Verdict::departs,
          format("departs from the reference: element [{}] is {}, but should be {}. The error is {:.3g}, and "
                 "the tolerance {:.3g}",
                 join(worst.position, ", "), worst.found, worst.expected, worst.error, worst.tolerance));
    } else if (is_first_nan) {
      const std::vector<std::string> sources = reference.source_of_nan();
      find(ended.launch, Verdict::gives_nan,
           sources.empty()
               ? std::string(nan_finding)
               : format("{}. So does the reference, in '{}'", nan_finding, join(sources, "', '")));
    }
  }

  const compile::Schedule& schedule_;
  const runtime::Model& model_;
  Plan plan_;
  Report report_;
  graph::Bindings bindings_;
  std::map<size_t, Bytes> copies_;  // by storage
  std::set<size_t> with_nan_;
  size_t passed_ = 0;  // the launches before this one have released their copies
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

  // Compiling is deterministic, so these stages tell what each launch of the loaded program computes.
  const artifact::Program& program = model->program();
  const auto target = std::ranges::find(targets, program.target, &Target::name);
  ensure(target != targets.end(), "a model is verified for a target that it lacks");
  const graph::FusedGraph fused = compile::optimise(imported);
  const compile::Schedule schedule = compile::schedule(fused, *target, compile::best_estimate);
  ensure(std::ranges::equal(schedule.steps, program.launches,
                            [](const Step& step, const artifact::Launch& launch) {
                              return step.launch.name == launch.name &&
                                     step.arguments.size() == launch.arguments.size();
                            }),
         "a model is verified against a graph that it was not compiled from");

  Judge judge(imported, fused, schedule, *model, inputs);
  runtime::Context context(model);
  try {
    context.run_observed(views, measure::views_of(outputs), [&](const runtime::Observation& ended) {
      judge.observe(ended);
      if (poll) poll();
    });
  } catch (const Departed&) {
    return std::move(judge).finish();
  } catch (const Error& error) {
    if (!judge.has_finding()) {
      if (interpreter_fails(imported, inputs)) throw;
      judge.blame_failure(error);
    }
  }
  return std::move(judge).finish();
}

}  // namespace strop::verify
