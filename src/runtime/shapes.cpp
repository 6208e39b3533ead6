#include "runtime/shapes.hpp"

#include <algorithm>

namespace strop::runtime {
namespace {

using artifact::Artifact;
using artifact::Port;

constexpr int64_t unbound = -1;

std::string shape_text(std::span<const int64_t> shape) { return shape.empty() ? "scalar" : join(shape, "x"); }

// "batch x 3 x 8" is harder to misread than "batchx3x8".
std::string shape_text(const Shape& shape) {
  return is_static(shape) ? to_string(shape) : join(shape, " x ");
}

size_t number_of(const Artifact& artifact, const Index::Atom& symbol) {
  const auto found = std::ranges::find_if(
      artifact.symbols, [&](const Index& each) { return each.as_atom()->name == symbol.name; });
  return static_cast<size_t>(found - artifact.symbols.begin());
}

void check_count(std::string_view role, const std::vector<Port>& ports, size_t given) {
  if (given == ports.size()) return;
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(format("'{}'", port.name));
  refuse(Fault::input, "the model has {} {}{} ({}), but {} {} given", ports.size(), role,
         ports.size() == 1 ? "" : "s", join(names, ", "), given, given == 1 ? "was" : "were");
}

void check_type(std::string_view role, const Port& port, const TensorView& view) {
  if (view.dtype != port.type.dtype) {
    const bool needs_quantising = role == "input" && port.quantisation;
    refuse(Fault::input, "{} '{}' must have the type {}, but it has {}. {}", role, port.name, port.type.dtype,
           view.dtype,
           needs_quantising ? how_to_quantise(*port.quantisation, port.type.dtype)
                            : format("Convert it to {}", port.type.dtype));
  }
}

[[noreturn]] void refuse_shape(const Port& port, const TensorView& view) {
  refuse(Fault::input,
         "input '{}' must have the shape {}, but it has {}. Give it that shape, or compile the model for "
         "this one",
         port.name, shape_text(port.type.shape), shape_text(view.shape));
}

const Port& first_binder(const Artifact& artifact, const Index& symbol) {
  return *std::ranges::find_if(
      artifact.inputs, [&](const Port& port) { return std::ranges::count(port.type.shape, symbol) > 0; });
}

void bind_from(const Artifact& artifact, const Port& port, const TensorView& view,
               std::span<int64_t> symbols) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const Index& extent = port.type.shape[axis];
    const int64_t size = view.shape[axis];
    if (extent.is_constant() && extent.value() != size) refuse_shape(port, view);
    const Index::Atom* symbol = extent.as_atom();
    if (symbol == nullptr || symbol->kind != Index::Kind::symbol) continue;
    if (size < symbol->bounds.min || size > symbol->bounds.max) {
      refuse(Fault::input,
             "input '{}' has the shape {}, so '{}' is {}, but the model was compiled for {}..{}. Stay in "
             "that range, or compile it with a wider one",
             port.name, shape_text(view.shape), extent, size, symbol->bounds.min, symbol->bounds.max);
    }
    int64_t& value = symbols[number_of(artifact, *symbol)];
    if (value != unbound && value != size) {
      refuse(Fault::input,
             "input '{}' has the shape {}, so '{}' is {}, but input '{}' made it {}. They must agree",
             port.name, shape_text(view.shape), extent, size, first_binder(artifact, extent).name, value);
    }
    value = size;
  }
}

bool is_bound_by_input(const Artifact& artifact, const Index::Atom& symbol) {
  const auto is_symbol = [&](const Index& extent) {
    const Index::Atom* atom = extent.as_atom();
    return atom != nullptr && atom->kind == Index::Kind::symbol && atom->name == symbol.name;
  };
  return std::ranges::any_of(
      artifact.inputs, [&](const Port& port) { return std::ranges::any_of(port.type.shape, is_symbol); });
}

int64_t buffer_extent(const Index& extent, const Artifact& artifact, std::span<const int64_t> symbols) {
  return depends_on_data(artifact, extent) ? extent.bounds().max : value_of(extent, artifact, symbols);
}

Extents extents_of(const Artifact& artifact, const Port& port, std::span<const int64_t> symbols) {
  Extents extents;
  for (const Index& extent : port.type.shape) extents.push_back(buffer_extent(extent, artifact, symbols));
  return extents;
}

bool has_shape(const Artifact& artifact, const Port& port, const TensorView& view,
               std::span<const int64_t> symbols) {
  return std::ranges::equal(port.type.shape, view.shape, [&](const Index& extent, int64_t size) {
    return size >= 0 && buffer_extent(extent, artifact, symbols) == size;
  });
}

}  // namespace

int64_t value_of(const Index& index, const Artifact& artifact, std::span<const int64_t> symbols) {
  if (index.is_constant()) return index.constant();
  return evaluate(index, [&](const Index::Atom& symbol) { return symbols[number_of(artifact, symbol)]; });
}

bool depends_on_data(const Artifact& artifact, const Index& index) {
  return std::ranges::any_of(index.terms(), [&](const Index::Term& term) {
    if (term.atom->operands.empty()) return !is_bound_by_input(artifact, *term.atom);
    return std::ranges::any_of(term.atom->operands,
                               [&](const Index& part) { return depends_on_data(artifact, part); });
  });
}

void bind_symbols(const Artifact& artifact, std::span<const TensorView> inputs, std::span<int64_t> symbols) {
  check_count("input", artifact.inputs, inputs.size());
  std::ranges::fill(symbols, unbound);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = artifact.inputs[i];
    check_type("input", port, inputs[i]);
    if (inputs[i].shape.size() != port.type.shape.size()) refuse_shape(port, inputs[i]);
    bind_from(artifact, port, inputs[i], symbols);
  }
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] == unbound) symbols[i] = artifact.symbols[i].bounds().min;
  }
  // A dimension such as 2*batch can be checked only now.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = artifact.inputs[i];
    if (has_shape(artifact, port, inputs[i], symbols)) continue;
    refuse(Fault::input, "input '{}' must have the shape {}, which is {} here, but it has {}", port.name,
           shape_text(port.type.shape), shape_text(extents_of(artifact, port, symbols)),
           shape_text(inputs[i].shape));
  }
}

int64_t output_extent(const Artifact& artifact, const Port& output, size_t axis,
                      std::span<const int64_t> symbols) {
  const int64_t size = buffer_extent(output.type.shape[axis], artifact, symbols);
  if (size < 0) {
    refuse(Fault::input, "the inputs are too small: output '{}' would have the shape {}. Give larger inputs",
           output.name, shape_text(extents_of(artifact, output, symbols)));
  }
  return size;
}

void check_outputs(const Artifact& artifact, std::span<const TensorView> outputs,
                   std::span<const int64_t> symbols) {
  check_count("output", artifact.outputs, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = artifact.outputs[i];
    check_type("output", port, outputs[i]);
    if (has_shape(artifact, port, outputs[i], symbols)) continue;
    refuse(Fault::input,
           "output '{}' has the shape {} for these inputs, but its buffer has {}. Give one of that shape",
           port.name, shape_text(extents_of(artifact, port, symbols)), shape_text(outputs[i].shape));
  }
}

}  // namespace strop::runtime
