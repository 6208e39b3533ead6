#include "import/onnx/borrowed.hpp"

#include "base/overloaded.hpp"
#include "import/onnx/operators.hpp"

namespace strop::import::onnx {

Settings passed_on(Node& node, std::initializer_list<std::string_view> names) {
  Settings settings;
  for (const std::string_view name : names) {
    if (const Attribute* given = node.attribute_of_any_type(name)) settings.push_back({name, given});
  }
  return settings;
}

NodeProto proto_with(const Settings& settings, size_t output_count) {
  using enum Attribute::Type;
  NodeProto proto{.outputs = std::vector<std::string>(output_count)};
  for (const auto& [name, value] : settings) {
    proto.attributes.push_back(std::visit(
        Overloaded{[](int64_t number) { return Attribute{.type = integer, .integer = number}; },
                   [](double number) { return Attribute{.type = real, .real = static_cast<float>(number)}; },
                   [](std::string_view word) { return Attribute{.type = text, .text = word}; },
                   [](const Integers& list) { return Attribute{.type = integers, .integers = list}; },
                   [](const Attribute* given) { return *given; }},
        value));
    proto.attributes.back().name = name;
  }
  return proto;
}

Values borrow_all(const Node& node, std::string_view op, Operands inputs, const Settings& settings,
                  size_t output_count) {
  const Operator* entry = find_operator(op);
  ensure(entry != nullptr, "an operator that does not exist was borrowed");
  NodeProto proto = proto_with(settings, output_count);
  proto.inputs.resize(inputs.size());
  Node borrowed = node.beside(proto, std::move(inputs));
  Values results = entry->translate(borrowed);
  borrowed.check_all_read();
  return results;
}

ValueId borrow(const Node& node, std::string_view op, Operands inputs, const Settings& settings) {
  return borrow_all(node, op, std::move(inputs), settings).at(0);
}

}  // namespace strop::import::onnx
