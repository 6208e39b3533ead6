#include "measuring.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "measure/report/documents.hpp"
#include "measure/report/page.hpp"
#include "measure/report/timeline.hpp"
#include "measure/tensors.hpp"
#include "released_gil.hpp"
#include "shown.hpp"
#include "source.hpp"

namespace strop::python {
namespace {

using namespace nb::literals;

/// A runner, its inputs or else the sizes of those to make up, and its compiling and loading.
using Trial = std::tuple<const Runner*, std::optional<nb::list>, Sizes, std::tuple<double, bool, double>>;

class TrialSubject {
 public:
  explicit TrialSubject(const Trial& trial) : sizes_(to_request(std::get<Sizes>(trial))) {
    const auto& [runner, arrays, sizes, start_up] = trial;
    if (arrays) given_.emplace(runner->name(), Role::input, runner->model()->artifact().inputs, *arrays);
    opened_ = {runner->model(), nullptr, std::make_from_tuple<measure::StartUp>(start_up)};
  }

  /// It needs no GIL.
  measure::Subject prepare() {
    opened_.context = std::make_unique<runtime::Context>(opened_.model);
    if (given_) return {&opened_, given_->views()};
    made_up_ = measure::make_up_valid_inputs(opened_.model, sizes_);
    views_ = measure::views_of(made_up_);
    return {&opened_, views_};
  }

 private:
  import::ShapeRequest sizes_;
  std::optional<BorrowedArrays> given_;
  measure::OpenModel opened_;
  std::vector<graph::Tensor> made_up_;
  std::vector<runtime::TensorView> views_;
};

/// Each result, and all of them side by side.
std::pair<std::vector<std::pair<std::string, Shown>>, Shown> bench(const std::vector<Trial>& trials,
                                                                   double seconds, bool kernels,
                                                                   std::optional<double> fps,
                                                                   int concurrency) {
  std::deque<TrialSubject> held(trials.begin(), trials.end());
  InterruptibleWork work;
  std::vector<measure::Subject> subjects;
  for (TrialSubject& subject : held) subjects.push_back(subject.prepare());
  const std::vector<measure::BenchResult> results =
      measure::bench(subjects, {seconds, kernels, [&] { work.check_signals(); }, fps, concurrency});
  std::vector<std::pair<std::string, Shown>> each;
  for (measure::BenchResult result : results) {
    std::string document = document_of(fields_of(result));
    result.against_first.reset();
    each.emplace_back(std::move(document), show(measure::sections_of({&result, 1})));
  }
  return {each, show(measure::sections_of(results))};
}

/// `source` has the model that the runner's was compiled from, with `shapes`.
measure::Profile profile(const Trial& trial, std::optional<double> seconds, bool cache, const Source* source,
                         const std::vector<Extents>& shapes) {
  TrialSubject held(trial);
  InterruptibleWork work;
  const measure::Subject subject = held.prepare();
  const auto for_cpu = [&](const std::string& cpu) {
    return source != nullptr ? source->compile(shapes, cpu).first.artifact
                             : subject.opened->model->artifact();
  };
  return measure::profile(subject, {seconds, cache, [&] { work.check_signals(); }, for_cpu});
}

}  // namespace

void add_measuring(nb::module_& module) {
  module.def("bench", bench, "trials"_a, "seconds"_a, "kernels"_a, "fps"_a.none(), "concurrency"_a);
  module.def("profile", profile, "trial"_a, "seconds"_a.none(), "cache"_a, "source"_a.none(), "shapes"_a);
  nb::class_<measure::Profile>(module, "Profile")
      .def("document", [](const measure::Profile& self) { return document_of(fields_of(self)); })
      .def("show", [](const measure::Profile& self) { return show(sections_of(self)); })
      .def("page", measure::page_of)
      .def("trace", measure::trace_of);
}

}  // namespace strop::python
