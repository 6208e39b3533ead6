// The device `auto`: each candidate is timed on the model, from host memory to host memory.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/tensor.hpp"
#include "measure/open.hpp"

namespace strop::measure {

struct Trial {
  std::string device;
  std::string name;
  double ms = 0;        ///< of a run; 0 where it was not timed
  std::string failure;  ///< why it was left out
};

struct Choice {
  std::string device;
  std::vector<Trial> trials;  ///< one for each candidate
  bool is_remembered = false;
  std::vector<std::string> precision_notes;  ///< of the chosen device
};

/// What was chosen and why, as a sentence.
std::string to_string(const Choice& choice);

struct TrialOptions {
  int threads = 0;
  /// Without it, inputs are made up.
  std::function<std::vector<graph::Tensor>(const std::shared_ptr<const runtime::Model>&)> inputs_for;
};

/// The fastest of `runtime::candidates`, or with targets, of the devices that those serve. A sole candidate
/// is not timed. One that fails is left out, unless all do. With `request.use_cache`, the times are
/// remembered by model, options and candidates.
Choice choose_device(const import::Source& source, const CompileRequest& request,
                     const TrialOptions& options);
/// The same among the devices for which a compiled model has code.
Choice choose_device(const artifact::Artifact& artifact, const std::string& name, bool use_cache,
                     const TrialOptions& options);

}  // namespace strop::measure
