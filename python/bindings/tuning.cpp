// Orders and outcomes cross as plain tuples, which Ray can send to other machines.
#include "tuning.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/text.hpp"
#include "released_gil.hpp"
#include "shown.hpp"
#include "source.hpp"
#include "tune/tuner.hpp"

namespace strop::python {
namespace {

using namespace nb::literals;

using PlainTrial = std::tuple<size_t, tune::Lengths, size_t, std::string>;
using PlainOrder = std::tuple<std::vector<PlainTrial>, std::vector<double>, double>;
using PlainOutcome = std::pair<std::vector<double>, std::string>;
/// The source, the device, its threads, the inputs, and whether to start badly.
using Request = std::tuple<const Source*, std::string, int, std::optional<nb::list>, bool>;

tune::Order to_order(const PlainOrder& plain) {
  const auto& [trials, hopes, seconds] = plain;
  tune::Order order{{}, hopes, seconds};
  for (const PlainTrial& trial : trials) order.batch.push_back(std::make_from_tuple<tune::Trial>(trial));
  return order;
}

/// A `Tuner` or a `Lab`, which works without the GIL and looks for signals meanwhile.
template <class Worker>
class Polled {
 public:
  template <class... Options>
  explicit Polled(const Request& request, Options... options) {
    tune::Job job = job_of(request);
    work([&] {
      shelf = shelf_of(job, runtime::find_device(job.device)).device;
      worker_.emplace(std::move(job), options...);
    });
  }

  template <class Call>
  auto with(const Call& call) {
    return work([&] { return call(*worker_); });
  }

  /// From inside `with`.
  template <class Call>
  void call_back(const Call& call) {
    released_->with_gil(call);
  }

  PlainOutcome run(const PlainOrder& plain) {
    const tune::Order order = to_order(plain);
    tune::Outcome outcome = with([&](Worker& worker) { return worker.run(order); });
    return {std::move(outcome.ratios), visible(outcome.failure)};
  }

  std::string shelf;

 private:
  template <class Call>
  auto work(const Call& call) {
    InterruptibleWork released;
    released_ = &released;
    return call();
  }

  tune::Job job_of(const Request& request) {
    const auto& [source, device, threads, arrays, starts_badly] = request;
    std::vector<graph::Tensor> inputs = arrays ? source->copy_inputs(*arrays) : std::vector<graph::Tensor>{};
    std::vector<Extents> shapes;
    for (const graph::Tensor& input : inputs) shapes.push_back(input.extents);
    const auto find_options = [&, &from = *source, &id = device] { return from.options_for(shapes, id); };
    tune::Job job{source->contents(), work(find_options), device, threads};
    if (arrays) job.inputs_for = [inputs](const auto& /*model*/) { return inputs; };
    job.poll = [this] { released_->check_signals(); };
    job.sabotage.starts_badly = starts_badly;
    return job;
  }

  ReleasedGil* released_ = nullptr;  // of the call under way
  std::optional<Worker> worker_;
};

using Lab = Polled<tune::Lab>;
using Tuner = Polled<tune::Tuner>;

std::optional<PlainOrder> next_order(Tuner& self) {
  const auto order = self.with([](tune::Tuner& tuner) { return tuner.next(); });
  if (!order) return std::nullopt;
  std::vector<PlainTrial> trials;
  for (const auto& [site, lengths, run, candidate] : order->batch)
    trials.emplace_back(site, lengths, run, candidate);
  return PlainOrder{trials, order->hopes, order->seconds};
}

void record(Tuner& self, const PlainOrder& order, const PlainOutcome& outcome) {
  self.with(
      [&](tune::Tuner& tuner) { tuner.record(to_order(order).batch, {outcome.first, outcome.second}); });
}

/// `progress` is None, or takes a line of text. Gives the model, its JSON, and its tables as text and as
/// HTML.
std::tuple<Compiled, std::string, std::string, std::string> finish(Tuner& self, nb::handle progress) {
  const auto tell = [&](const tune::Progress& state) {
    if (!progress.is_none()) self.call_back([&] { progress(to_string(state)); });
  };
  const tune::TuneResult result = self.with([&](tune::Tuner& tuner) { return tuner.finish(tell); });
  const auto [text, html] = show(sections_of(result));
  return {{result.model, result.artifact}, document_of(fields_of(result)), text, html};
}

/// Its full id, and the name of its shelf.
std::pair<std::string, std::string> identify(const std::string& id) {
  const runtime::Device device = runtime::find_device(id);
  return {device.id, compile::shelf_of(device.name, device.target).device};
}

}  // namespace

// A request is kept alive, since its source may borrow a Python object's bytes.
void add_tuning(nb::module_& module) {
  nb::class_<Lab>(module, "Lab")
      .def(nb::init<const Request&>(), "request"_a, nb::keep_alive<1, 2>())
      .def_ro("shelf", &Lab::shelf)
      .def_prop_ro("threads",
                   [](Lab& self) { return self.with([](tune::Lab& lab) { return lab.threads(); }); })
      .def("run", &Lab::run, "order"_a);
  nb::class_<Tuner>(module, "Tuner")
      .def(
          "__init__",
          [](Tuner* place, const Request& request, std::optional<double> budget, double spent) {
            new (place) Tuner(request, tune::TuneOptions{budget, spent});
          },
          "request"_a, "budget"_a.none(), "spent"_a, nb::keep_alive<1, 2>())
      .def_ro("shelf", &Tuner::shelf)
      .def_prop_ro("threads",
                   [](Tuner& self) { return self.with([](tune::Tuner& tuner) { return tuner.threads(); }); })
      .def_prop_ro("progress",
                   [](Tuner& self) {
                     return self.with([](tune::Tuner& tuner) { return to_string(tuner.progress()); });
                   })
      .def("next", next_order)
      .def("run", &Tuner::run, "order"_a)
      .def("record", record, "order"_a, "outcome"_a)
      .def("finish", finish, "progress"_a = nb::none());
  module.def("identify", identify, "device"_a, nb::call_guard<InterruptibleWork>());
  module.def("export_records", records::export_records, "path"_a, nb::call_guard<ReleasedGil>());
  module.def("merge_records", records::merge_records, "path"_a, nb::call_guard<ReleasedGil>());
}

}  // namespace strop::python
