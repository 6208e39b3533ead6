#include "compile/choices.hpp"

#include <map>
#include <set>

#include "base/hash.hpp"

namespace strop::compile {
namespace {

using graph::ValueId;

std::string short_hash(const std::string& text) { return to_string(hash_of(std::as_bytes(std::span(text)))); }

std::string describe_type(const TensorType& type) {
  std::string text = to_string(type.dtype);
  for (const Index& extent : type.shape) text += format(" {}..{}", extent.bounds().min, extent.bounds().max);
  return text;
}

}  // namespace

void Decisions::offer(const std::function<std::string()>& workload,
                      const std::function<bool(const std::string&)>& take) const {
  const auto found = all_.empty() ? all_.end() : all_.find(workload());
  if (found == all_.end() || !take(found->second)) return;
  const std::scoped_lock lock(mutex_);
  used_.insert(*found);
}

Choices Decisions::used() const {
  const std::scoped_lock lock(mutex_);
  return used_;
}

records::Shelf shelf_of(const std::string& device_name, const Target& target) {
  return {format("{}, {}, {}", device_name, target.name, short_hash(fingerprint(target)).substr(0, 8)),
          generator_version};
}

// Values are numbered as they are met from the result backwards, so their places in the graph do not show.
std::string workload_of(const graph::FusedGraph& fused, const graph::Group& group) {
  std::set<ValueId> results;
  for (const graph::Group* member = &group; member != nullptr; member = member->inner.get())
    results.insert(member->result());
  std::vector<ValueId> met{group.result()};
  std::map<ValueId, size_t> numbers{{group.result(), 0}};
  std::string text;
  for (size_t next = 0; next < met.size(); ++next) {
    const ValueId value = met[next];
    const graph::Node& node = fused.graph[value];
    text += format("\n{} in {}: ", describe_type(fused.stored_type(value)), join(fused.orders[value], ""));
    if (!results.contains(value) && (fused.stored[value] || is_given(node))) {
      text += node.is<graph::Constant>() ? "constant" : "stored";
      continue;
    }
    text += to_string(node.operation);
    for (const ValueId input : node.inputs) {
      const auto [number, is_new] = numbers.try_emplace(input, met.size());
      if (is_new) met.push_back(input);
      text += format(" %{}", number->second);
    }
  }
  const graph::Node& anchor = fused.graph[group.anchor];
  return format("{} {}", name_of(anchor.operation), short_hash(text));
}

std::string workload_of(std::span<const std::string> chain) {
  return "chain " + short_hash(join(chain, ","));
}

std::string candidate_name(const std::string& generator, const std::string& configuration) {
  return generator + (configuration.empty() ? "" : ": ") + configuration;
}

}  // namespace strop::compile
