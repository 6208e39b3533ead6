// Results cross as the JSON that the command line prints, so that the two cannot differ.
#pragma once

#include <span>
#include <string>
#include <utility>

#include "measure/json.hpp"
#include "measure/report/markup.hpp"

namespace strop::python {

inline std::string document_of(const measure::Json::Fields& fields) {
  return to_string(measure::Json::object(fields));
}

/// Tables as text and as HTML.
using Shown = std::pair<std::string, std::string>;

inline Shown show(std::span<const measure::Section> sections) {
  return {to_string(sections), to_html(sections)};
}

}  // namespace strop::python
