#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "kernel/for_device.hpp"
#include "kernel/walk.hpp"

namespace strop::kernel {
namespace {

// Gives symbols numbers for names, in the order in which it meets them.
class Renamer {
 public:
  std::vector<std::string> names;
  std::vector<Index> placeholders;

  void rename(Index& index) {
    const auto is_symbol = [](const Index& leaf) { return leaf.as_atom()->kind == Index::Kind::symbol; };
    if (std::ranges::none_of(leaves(index), is_symbol)) return;
    index = substitute(index, [&](const Index::Atom& atom) -> std::optional<Index> {
      if (atom.kind != Index::Kind::symbol) return std::nullopt;
      const auto number = static_cast<size_t>(std::ranges::find(names, atom.name) - names.begin());
      if (number == names.size()) {
        names.push_back(atom.name);
        placeholders.push_back(Index::symbol(format("s{}", number), atom.bounds));
      }
      return placeholders[number];
    });
  }

  void rename(Block& block) {
    for_each_index(block, [&](Index& index) { rename(index); });
    for_each_form(block, [&]([[maybe_unused]] auto& form) {
      if constexpr (requires { form.symbol; }) rename(form.symbol);
    });
  }

  // Where each name that it has met lies among `symbols`.
  [[nodiscard]] std::vector<int32_t> slots_in(const std::vector<Index>& symbols) const {
    std::vector<int32_t> slots;
    for (const std::string& name : names) {
      const auto found = std::ranges::find(symbols, name, [](const Index& each) { return name_of(each); });
      slots.push_back(static_cast<int32_t>(found - symbols.begin()));
    }
    return slots;
  }
};

}  // namespace

std::vector<int32_t> generalise(Kernel& kernel) {
  Renamer renamer;
  renamer.rename(kernel.body);
  if (renamer.names.empty()) return {};
  std::vector<int32_t> slots = renamer.slots_in(kernel.symbols);
  slots.push_back(static_cast<int32_t>(kernel.symbols.size()));

  const int64_t place = std::ranges::count_if(kernel.buffers, &BufferDeclaration::is_argument);
  kernel.slots = Buffer{static_cast<int>(kernel.buffers.size()), DType::i32};
  kernel.buffers.push_back({Memory::input, DType::i32, std::ssize(slots), place});
  kernel.symbols = std::move(renamer.placeholders);
  return slots;
}

std::vector<int32_t> abstract_symbols(Kernel& kernel) {
  if (kernel.symbols.empty()) return {};
  Renamer renamer;
  renamer.rename(kernel.body);
  renamer.rename(kernel.tasks);
  for (Index& symbol : kernel.bound_symbols) renamer.rename(symbol);
  return renamer.slots_in(std::exchange(kernel.symbols, renamer.placeholders));
}

}  // namespace strop::kernel
