// The kernels that bind a size or check one.
#include "generate/cpu/generators.hpp"

namespace strop::generate::cpu {
namespace {

void bind(Builder& b, const Problem& problem, const Callbacks& io) {
  const Value size = io.operands[0].load({}, 1);
  set_size(b, std::get<graph::BindSize>(problem.operation).symbol, size, io.fail);
  io.result({}, size);
}

// It has no task where the requirement holds, so that costs nothing.
void check(Builder& b, const Problem& problem, const Callbacks& io) {
  const auto& require = std::get<graph::Require>(problem.operation);
  b.tasks(clamp(-require.slack, 0, 1));
  std::vector<Value> numbers;
  for (const Index& number : require.numbers) numbers.push_back(b.index_value(DType::i64, number));
  io.fail(require.failure, std::move(numbers));
}

}  // namespace

std::vector<Candidate> sizes(const Problem& problem) {
  if (problem.as<graph::BindSize>() != nullptr) return {{"sizes", "bind", 0, bind}};
  if (problem.as<graph::Require>() != nullptr) return {{"sizes", "check", 0, check}};
  return {};
}

}  // namespace strop::generate::cpu
