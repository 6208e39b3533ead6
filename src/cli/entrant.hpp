// What `bench`, `profile` and `tune` measure.
#pragma once

#include <string>
#include <vector>

#include "cli/model.hpp"
#include "cli/placement.hpp"
#include "measure/setting.hpp"

namespace strop::cli {

/// MODEL and the inputs that were given for it, read and checked.
struct ModelToTime {
  explicit ModelToTime(Arguments options);

  Arguments arguments;
  measure::ModelFile file;
  Inputs given;
};

/// Such a model, loaded on a device, with all its inputs.
class Entrant {
 public:
  Entrant(const ModelToTime& model, const std::string& device);
  Entrant(const Entrant&) = delete;
  Entrant& operator=(const Entrant&) = delete;
  ~Entrant() = default;

  [[nodiscard]] measure::Subject subject() const { return {&opened_, views_}; }
  [[nodiscard]] const Json& choice() const { return placement_.choice; }

 private:
  Placement placement_;
  measure::OpenModel opened_;
  std::vector<graph::Tensor> inputs_;
  std::vector<runtime::TensorView> views_;
};

}  // namespace strop::cli
