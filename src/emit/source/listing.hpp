#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace strop::emit::source {

/// A function's body as lines of C. It names values, computes equal expressions once, and leaves out what no
/// effect depends on.
class Listing {
 public:
  /// The name of an expression that gives the same wherever it stands.
  std::string compute(const std::string& type, const std::string& expression);
  /// The name of what the expression gives here.
  std::string sample(const std::string& type, const std::string& expression);
  std::string declare_register(const std::string& type, const std::string& initial);
  void assign(const std::string& name, const std::string& expression);
  /// It may change these registers, which its text names.
  void effect(const std::string& statement, std::vector<std::string> changed = {});
  /// An effect that takes long. The indices that the lines after it need are computed before it.
  void wait(const std::string& statement);
  /// For a variable that a header or an effect declares.
  std::string new_name(char letter);

  /// With no header the lines stand without braces, and are a scope all the same.
  void nest(const std::string& header, const std::function<void()>& body);

  /// Runs `write`, which computes an index, in an outer scope. Its lines come before the block that is open
  /// there.
  template <class Write>
  auto at(size_t outer, const Write& write) {
    const size_t before = std::exchange(current_, outer);
    const size_t first = scopes_[outer].lines.size();
    auto result = write();
    for (Line& line : std::span(scopes_[outer].lines).subspan(first)) line.is_index = true;
    current_ = before;
    return result;
  }

  std::string finish() &&;

  struct Line {
    int indent = 0;
    std::string type;  ///< of a declaration
    std::string name;  ///< that it sets; an effect has none
    std::string text;
    std::vector<std::string> changed;
    bool is_index = false;
    std::optional<size_t> names_before_wait;
  };

 private:
  struct Scope {
    std::vector<Line> lines;
    std::unordered_map<std::string, std::string> names;  // by expression
  };

  std::string declare(char letter, const std::string& type, const std::string& expression);

  std::vector<Scope> scopes_{1};
  size_t current_ = 0;
  size_t names_ = 0;
};

}  // namespace strop::emit::source
