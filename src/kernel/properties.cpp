#include "kernel/properties.hpp"

#include <algorithm>
#include <limits>

#include "kernel/instructions.hpp"
#include "kernel/walk.hpp"

namespace strop::kernel {
namespace {

bool is_wide(const Index& index) {
  return !fits_i32(index.bounds()) || std::ranges::any_of(index.terms(), [](const Index::Term& term) {
    return !fits_i32(Index::sum({term}).bounds()) || std::ranges::any_of(term.atom->operands, is_wide);
  });
}

// A loop is entered once more than it goes round, to find that it has ended.
double rounds_in(const Block& block) {
  double rounds = 0;
  for (const Statement& statement : block) {
    if (std::holds_alternative<While>(statement.form)) return std::numeric_limits<double>::infinity();
    if (const auto* when = std::get_if<When>(&statement.form)) rounds += rounds_in(when->body);
    if (const auto* loop = std::get_if<Loop>(&statement.form)) {
      const int64_t turns = std::max<int64_t>((loop->end - loop->begin).bounds().max, 0);
      rounds += (static_cast<double>(turns) + 1) * (1 + rounds_in(loop->body));
    }
  }
  return rounds;
}

}  // namespace

bool uses_type(const Kernel& kernel, DType dtype) {
  bool found = false;
  for_each_form(kernel.body, [&]([[maybe_unused]] const auto& form) {
    if constexpr (requires { form.result; }) found = found || form.result.type.dtype == dtype;
  });
  return found;
}

bool uses_wide_integers(const Kernel& kernel) {
  bool found = uses_type(kernel, DType::i64) || uses_type(kernel, DType::u64);
  for_each_index(kernel.body, [&](const Index& index) { found = found || is_wide(index); });
  return found;
}

bool has_dot_products(const Kernel& kernel) {
  return any_form<Compute>(kernel.body, [](const Compute& compute) {
    const auto* op = std::get_if<Primitive>(&compute.op);
    return op != nullptr && is_dot(*op);
  });
}

bool issues(const Kernel& kernel, Instruction instruction) {
  return any_form<Issue>(kernel.body, [&](const Issue& issue) { return issue.instruction == instruction; });
}

bool uses_matrices(const Kernel& kernel) { return any_form<LoadMatrix>(kernel.body); }

bool multiplies_matrices(const Kernel& kernel) {
  if (kernel.group_size == 0) return false;
  return uses_matrices(kernel) || any_form<Issue>(kernel.body, [](const Issue& issue) {
           return issue.instruction == Instruction::multiply_f16 ||
                  issue.instruction == Instruction::multiply_tf32 ||
                  issue.instruction == Instruction::multiply_tiles;
         });
}

bool needs_a_group_for_each_task(const Kernel& kernel) {
  return kernel.cluster_size > 1 || issues(kernel, Instruction::open_signal);
}

double most_rounds(const Kernel& kernel) { return rounds_in(kernel.body); }

}  // namespace strop::kernel
