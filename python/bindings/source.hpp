#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/file_kind.hpp"
#include "base/text.hpp"
#include "measure/choice.hpp"
#include "measure/signature.hpp"
#include "measure/tensors.hpp"
#include "runner.hpp"

namespace strop::python {

using Bounds = std::pair<int64_t, int64_t>;
/// Shapes by input, and sizes by dimension.
using Sizes = std::pair<std::map<std::string, std::vector<Bounds>>, std::map<std::string, Bounds>>;

inline import::ShapeRequest to_request(const Sizes& sizes) {
  import::ShapeRequest request;
  for (const auto& [name, shape] : sizes.first) {
    std::vector<Interval>& intervals = request.shapes[name];
    for (const auto& [min, max] : shape) intervals.push_back({min, max});
  }
  for (const auto& [name, bounds] : sizes.second) request.dims[name] = {bounds.first, bounds.second};
  return request;
}

/// The device that `auto` chose, and a sentence that says why.
using Chosen = std::pair<std::string, std::string>;

inline Chosen to_chosen(const measure::Choice& choice) { return {choice.device, visible(to_string(choice))}; }

/// A source model with the options that all of its compilations share.
class Source {
 public:
  Source(import::Source source, measure::CompileRequest options)
      : source_(std::move(source)), options_(std::move(options)) {
    if (file_kind(source_.contents) == FileKind::strop) {
      refuse(Fault::model, "{} is already compiled. Give its path to strop.load", source_.name);
    }
    source_.signature = options_.signature;
    description_ = import::describe(source_, options_.shapes.outputs);
    signature_ = measure::signature_of(source_, description_, options_.shapes, options_.formats);
    if (!has_free_dimensions()) return;
    // This should not wait for the first call.
    import::check_supported(source_, options_.shapes.outputs);
    // It will be compiled later, by when the file may have been written over.
    if (source_.folder) source_.contents = Bytes::copy_of(source_.contents.span());
  }

  [[nodiscard]] const measure::Signature& signature() const { return signature_; }
  [[nodiscard]] const import::Source& contents() const { return source_; }
  /// Of arrays in the model's order, whatever their sizes.
  [[nodiscard]] std::vector<graph::Tensor> copy_inputs(const nb::list& arrays) const {
    std::vector<artifact::Port> ports;
    for (const measure::PortSpec& input : signature_.inputs)
      ports.push_back({.name = input.name, .type = {input.dtype, {}}, .quantisation = input.quantisation});
    return measure::copies_of(BorrowedArrays(signature_.model, Role::input, ports, arrays).views());
  }
  [[nodiscard]] bool has_free_dimensions() const {
    return std::ranges::any_of(signature_.inputs, measure::has_free_dimension);
  }
  /// False also where the file gives its free dimensions usual sizes.
  [[nodiscard]] bool needs_sizes() const {
    return std::ranges::any_of(signature_.inputs, measure::needs_a_size);
  }
  [[nodiscard]] const std::vector<std::string>& variables() const { return description_.variables; }
  [[nodiscard]] const std::vector<std::filesystem::path>& external_files() const {
    return description_.external_files;
  }

  /// `shapes` is empty, or has the shape of each input. Also says whether the cache had it.
  [[nodiscard]] std::pair<Compiled, bool> compile(const std::vector<Extents>& shapes,
                                                  const std::string& device) const {
    compile::Result result = compile::compile(source_, options_for(shapes, device));
    return {Compiled{source_.name, std::move(result.artifact)}, result.from_cache};
  }

  [[nodiscard]] Chosen choose_device(const std::vector<Extents>& shapes, int threads) const {
    return to_chosen(measure::choose_device(source_, request_for(shapes), {threads}));
  }
  [[nodiscard]] bool names_targets() const { return !options_.targets.empty(); }

  [[nodiscard]] graph::Graph import_graph(const std::vector<Extents>& shapes) const {
    return compile::import_graph(source_, options_for(shapes, "cpu"));
  }
  [[nodiscard]] compile::Options options_for(const std::vector<Extents>& shapes,
                                             const std::string& device) const {
    return measure::compile_options(request_for(shapes), device);
  }

 private:
  [[nodiscard]] measure::CompileRequest request_for(const std::vector<Extents>& shapes) const {
    measure::CompileRequest options = options_;
    for (size_t input = 0; input < shapes.size(); ++input) {
      measure::follow_array(signature_, input, shapes[input], "the array given", options.shapes);
    }
    return options;
  }

  import::Source source_;
  measure::CompileRequest options_;
  import::Description description_;
  measure::Signature signature_;
};

}  // namespace strop::python
