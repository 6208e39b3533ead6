// A kernel's statements as source. `Language` has the spellings.
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "emit/gpu_code.hpp"
#include "emit/source/arithmetic.hpp"
#include "emit/source/buffers.hpp"
#include "emit/source/cuda_instructions.hpp"
#include "emit/source/indexing.hpp"
#include "emit/source/language.hpp"
#include "emit/source/listing.hpp"
#include "kernel/for_device.hpp"
#include "kernel/instructions.hpp"
#include "kernel/properties.hpp"
#include "kernel/walk.hpp"

namespace strop::emit {
namespace source {
namespace {

// A generator has shaped any other loop as it wants it, and more copies of it would only cost time to
// compile.
bool is_left_to_the_compiler(const kernel::Loop& loop) {
  bool is_plain = loop.unroll == 1;
  for_each_form(loop.body, [&]<class Form>(const Form& /*form*/) {
    is_plain = is_plain && !std::is_same_v<Form, kernel::Barrier> && !std::is_same_v<Form, kernel::Issue> &&
               !std::is_same_v<Form, kernel::Loop>;
  });
  return is_plain;
}

class Printer {
 public:
  Printer(const kernel::Kernel& kernel, const Gpu& gpu)
      : kernel_(kernel),
        api_(gpu.api),
        language_(language_of(gpu)),
        arithmetic_(language_, listing_),
        indexing_(arithmetic_, listing_),
        buffers_(kernel, language_, listing_, arithmetic_, indexing_) {}

  std::string run() && {
    bind_coordinate(kernel_.task, "task", language_.task);
    bind_coordinate(kernel_.item, "item", language_.item);
    print(kernel_.body);
    const std::string cluster =
        kernel_.cluster_size > 1 ? format(language_.cluster, kernel_.cluster_size) : "";
    return language_.complete((api_ == Api::cuda ? cuda_instructions(kernel_) : "") +
                              format(language_.kernel, kernel_.group_size, buffers_.parameters(),
                                     buffers_.declarations(), std::move(listing_).finish(), cluster));
  }

 private:
  void bind_coordinate(const Index& variable, const std::string& name, std::string_view spelling) {
    if (variable.is_constant()) return;
    listing_.effect(format("int {} = {};", name, spelling));
    indexing_.bind(variable, {name, {DType::i32}});
  }

  const Lanes& operator[](kernel::Value value) const { return values_.at(value.id); }

  // In this copy of the bodies of unrolled loops.
  [[nodiscard]] Index here(const Index& index) const {
    return unrolled_.empty() ? index : substitute(index, unrolled_, rounds_);
  }

  Expression holds(kernel::Condition condition) {
    for (Index& index : condition.non_negative) index = here(index);
    return indexing_.holds(condition);
  }

  [[nodiscard]] bool is_held_in_words(kernel::Type type) const {
    return !language_.narrow_pair.empty() && type.dtype == DType::f16 && type.lanes % 2 == 0;
  }

  // What a value is held in: one native vector, words of two f16, or else its lanes.
  std::vector<Expression> parts(kernel::Value value) {
    const Lanes& lanes = (*this)[value];
    if (language_.is_native_vector(value.type)) return {arithmetic_.join(lanes)};
    if (!is_held_in_words(value.type)) return lanes.each;
    std::vector<Expression> words;
    for (size_t first = 0; first < lanes.each.size(); first += 2)
      words.push_back(arithmetic_.pack(std::span(lanes.each).subspan(first, 2)));
    return words;
  }

  static Lanes from_results(std::vector<Expression> held) {
    return held.size() == 1 ? Arithmetic::split(held[0]) : Lanes{std::move(held)};
  }

  Lanes from_parts(std::vector<Expression> held, kernel::Type type) {
    if (!is_held_in_words(type)) return from_results(std::move(held));
    Lanes lanes;
    for (const Expression& word : held)
      for (Expression& half : arithmetic_.unpack(word, type.dtype, 2)) lanes.each.push_back(std::move(half));
    return lanes;
  }

  Lanes print(const kernel::Literal& s) {
    const Expression number = arithmetic_.literal(s.result.type.dtype, s.number);
    if (s.result.type.lanes == kernel::matrix_lanes)
      return {{{format(language_.filled_matrix, number), s.result.type}}};
    return {std::vector(static_cast<size_t>(s.result.type.lanes), number)};
  }

  Lanes print(const kernel::IndexValue& s) {
    return {{arithmetic_.cast(indexing_.value(here(s.index)), s.result.type.dtype)}};
  }

  Expression compute(const kernel::Compute& s, const Arithmetic::Operands& x) {
    if (const auto* primitive = std::get_if<kernel::Primitive>(&s.op)) {
      switch (*primitive) {
        case kernel::Primitive::multiply_add: return arithmetic_.multiply_add(x);
        case kernel::Primitive::widen_half:
          return arithmetic_.compute({DType::f32}, format(language_.widen_half, x[0]));
        case kernel::Primitive::narrow_half: return arithmetic_.narrow_half(x[0]);
        case kernel::Primitive::dot_bytes:
          return arithmetic_.compute({DType::i32}, format(language_.dot_bytes, x[0], x[1], x[2]));
        case kernel::Primitive::trailing_zeros: return arithmetic_.trailing_zeros(x[0]);
        default: bug("a primitive that no GPU has");
      }
    }
    const ScalarOp op = std::get<ScalarOp>(s.op);
    if (op == ScalarOp::cast) return arithmetic_.cast(x[0], s.result.type.dtype);
    if (op != ScalarOp::reinterpret) return arithmetic_.apply(op, x);
    const Expression same = arithmetic_.reinterpret(x[0], s.result.type.dtype);
    return same.type.lanes == 1 ? same : arithmetic_.compute(same.type, same.text);
  }

  Lanes lane_bits(const Lanes& mask) {
    std::vector<std::string> bits;
    for (const Expression& lane : mask.each)
      bits.push_back(format("({} ? {}u : 0u)", lane, 1U << bits.size()));
    return {{arithmetic_.cast(arithmetic_.compute({DType::u32}, join(bits, " | ")), DType::u64)}};
  }

  Lanes print(const kernel::Compute& s) {
    const kernel::Value last = s.operands.back();
    const auto* op = std::get_if<ScalarOp>(&s.op);
    if (op == nullptr && std::get<kernel::Primitive>(s.op) == kernel::Primitive::lane_bits)
      return lane_bits((*this)[last]);
    const bool is_whole =
        language_.is_native_vector(last.type) &&
        (op == nullptr ? s.result.type.dtype == DType::f32 : Arithmetic::takes_vectors(*op, parts(last)[0]));
    std::vector<Expression> results;
    for (size_t lane = 0; lane < (is_whole ? 1 : static_cast<size_t>(last.type.lanes)); ++lane) {
      Arithmetic::Operands x;
      for (const kernel::Value operand : s.operands)
        x.push_back(is_whole ? parts(operand)[0] : (*this)[operand].each[lane]);
      results.push_back(compute(s, x));
    }
    return from_results(std::move(results));
  }

  Lanes print(const kernel::Shuffle& s) {
    Lanes result;
    for (const int lane : s.lanes) result.each.push_back((*this)[s.source].each[static_cast<size_t>(lane)]);
    return result;
  }

  Lanes print(const kernel::Pack& s) {
    Lanes result;
    for (const kernel::Value scalar : s.scalars) result.each.push_back((*this)[scalar].each[0]);
    return result;
  }

  Lanes print(const kernel::Choose& s) {
    const Expression condition = holds(s.condition);
    if (condition.integer) return (*this)[*condition.integer != 0 ? s.if_true : s.if_false];
    std::vector<Expression> results = parts(s.if_true);
    const std::vector<Expression> others = parts(s.if_false);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = arithmetic_.select(condition, results[i], others[i]);
    return from_parts(std::move(results), s.result.type);
  }

  Lanes print(const kernel::Load& s) { return buffers_.load(s.buffer, here(s.offset), s.result.type.lanes); }

  Lanes print(const kernel::Read& s) {
    std::vector<Expression> copies = registers_.at(s.source.id);
    for (Expression& copy : copies) copy.text = listing_.sample(language_.name_of(copy.type), copy.text);
    return from_parts(std::move(copies), s.result.type);
  }

  Lanes print(const kernel::LoadMatrix& s) {
    const std::string name = listing_.new_name('m');
    listing_.effect(format("{} {};", language_.matrices.at(s.is_right ? 1 : 0), name));
    buffers_.move_matrix(language_.load_matrix, name, s.buffer, here(s.offset), s.pitch);
    return {{{name, s.result.type}}};
  }

  void print(const kernel::StoreMatrix& s) {
    buffers_.move_matrix(language_.store_matrix, (*this)[s.value].each[0].text, s.buffer, here(s.offset),
                         s.pitch);
  }

  Lanes print(const kernel::Atomic& s) {
    Arithmetic::Operands x;
    for (const kernel::Value operand : s.operands) x.push_back((*this)[operand].each[0]);
    return {{buffers_.atomic(s.op, s.buffer, here(s.offset), x)}};
  }

  void print(const kernel::Declare& s) {
    std::vector<Expression> held = parts(s.initial);
    for (Expression& part : held)
      part = {listing_.declare_register(arithmetic_.declared(part.type), part.text), part.type};
    registers_[s.target.id] = std::move(held);
  }

  void print(const kernel::Assign& s) {
    const std::vector<Expression> held = parts(s.value);
    for (size_t i = 0; i < held.size(); ++i)
      listing_.assign(registers_.at(s.target.id)[i].text, held[i].text);
  }

  void print(const kernel::Store& s) { buffers_.store(s.buffer, here(s.offset), (*this)[s.value]); }
  void print(const kernel::Bind& s) { indexing_.bind(s.variable, (*this)[s.value].each[0]); }
  void print(const kernel::Barrier& s) {
    listing_.effect(std::string(s.covers_outputs ? language_.barrier_for_outputs : language_.barrier));
  }

  void print(const kernel::Issue& s) {
    ensure(api_ == Api::cuda || (api_ == Api::metal && s.instruction == kernel::Instruction::exchange),
           "a kernel has an instruction that its API lacks");
    std::vector<std::string> arguments;
    if (s.gives) {
      const kernel::Type type{s.gives->type.dtype};
      Lanes given;
      for (int lane = 0; lane < s.gives->type.lanes; ++lane)
        given.each.push_back({arguments.emplace_back(listing_.new_name('a')), type});
      listing_.effect(format("{} {};", language_.name_of(type), join(arguments, ", ")));
      values_.insert_or_assign(s.gives->id, std::move(given));
    }
    for (const auto& [buffer, offset] : s.places) arguments.push_back(buffers_.address(buffer, here(offset)));
    for (const kernel::Value operand : s.operands)
      for (const Expression& lane : (*this)[operand].each) arguments.push_back(lane.text);
    std::vector<std::string> changed;
    for (const kernel::Register each : s.registers)
      for (const Expression& lane : registers_.at(each.id))
        changed.push_back(arguments.emplace_back(lane.text));
    const std::string constants = s.constants.empty() ? "" : format("<{}>", join(s.constants, ", "));
    const std::string call = format("{}{}({});", name_of(s.instruction), constants, join(arguments, ", "));
    if (s.instruction == kernel::Instruction::await_earlier) {
      listing_.wait(call);
    } else {
      listing_.effect(call, std::move(changed));
    }
  }

  // The hint is kept inside its buffer, where a checker of memory expects it.
  void print(const kernel::Prefetch& s) {
    const std::string_view pattern = language_.prefetches.at(static_cast<size_t>(s.level));
    const int64_t last = kernel_.buffers.at(static_cast<size_t>(s.buffer.id)).elements - 1;
    if (!pattern.empty() && last >= 0)
      listing_.effect(format(pattern, buffers_.address(s.buffer, clamp(here(s.offset), 0, last))));
  }

  static void print(const kernel::SetSymbol& /*statement*/) { bug("a kernel for a device sets a symbol"); }
  static void print(const kernel::Fail& /*statement*/) { bug("a kernel for a device has a failure"); }

  void print(const kernel::While& s) {
    indexing_.nest(format("while ({})", registers_.at(s.running.id)[0]), [&] { print(s.body); });
  }

  void print(const kernel::When& s) {
    const Expression condition = holds(s.condition);
    if (condition.integer != 0)
      indexing_.nest(condition.integer ? "" : "if " + condition.text, [&] { print(s.body); });
  }

  void print_for(std::string_view prefix, const Index& counter, const Index& begin, const Index& end,
                 const std::function<void()>& body) {
    const bool is_wide = Indexing::type_of(begin) == DType::i64 || Indexing::type_of(end) == DType::i64;
    const DType dtype = is_wide ? DType::i64 : DType::i32;
    const std::string name = listing_.new_name('i');
    const char* pattern = language_.is_pair(dtype)
                              ? "for ({0} {1} = {2}; less64({1}, {3}); {1} = add64({1}, uvec2(1u, 0u)))"
                              : "for ({0} {1} = {2}; {1} < {3}; ++{1})";
    const Expression first = arithmetic_.cast(indexing_.value(begin), dtype);
    const Expression limit = arithmetic_.cast(indexing_.value(end), dtype);
    indexing_.nest(
        std::string(prefix) + format(pattern, language_.name_of({dtype}), name, bare(first), bare(limit)),
        [&] {
          indexing_.bind(counter, {name, {dtype}});
          body();
        });
  }

  void print_rounds(const kernel::Loop& s, const Index& first, int64_t rounds) {
    for (int64_t round = 0; round < rounds; ++round) {
      unrolled_.push_back(s.counter);
      rounds_.push_back(first + round);
      indexing_.nest("", [&] { print(s.body); });
      unrolled_.pop_back();
      rounds_.pop_back();
    }
  }

  // Drivers overlap loads only within a body, and GLSL has no hint for unrolling in part.
  void print(const kernel::Loop& s) {
    const std::string_view prefix =
        language_.rolled.empty() || is_left_to_the_compiler(s) ? "" : language_.rolled;
    Index begin = here(s.begin);
    const Index end = here(s.end);
    if (s.unroll > 1) {
      const Index batches = max(end - begin, 0) / s.unroll;
      if (batches == 1) {
        print_rounds(s, begin, s.unroll);
      } else if (batches.bounds().max > 0) {
        const Index batch =
            Index::variable(s.counter.as_atom()->name + " batch", {0, batches.bounds().max - 1});
        print_for(prefix, batch, 0, batches, [&] { print_rounds(s, begin + batch * s.unroll, s.unroll); });
      }
      begin += batches * s.unroll;
      if (const Index left = end - begin; left.is_constant()) {
        print_rounds(s, begin, left.value());
        return;
      }
    }
    print_for(prefix, s.counter, begin, end, [&] { print(s.body); });
  }

  void print(const kernel::Block& block) {
    for (const kernel::Statement& statement : block) {
      std::visit(
          [&](const auto& form) {
            if constexpr (requires { form.result; }) {
              values_.insert_or_assign(form.result.id, print(form));
            } else {
              print(form);
            }
          },
          statement.form);
    }
  }

  const kernel::Kernel& kernel_;
  const Api api_;
  const Language language_;
  Listing listing_;
  Arithmetic arithmetic_;
  Indexing indexing_;
  Buffers buffers_;
  std::unordered_map<int, Lanes> values_;
  std::unordered_map<int, std::vector<Expression>> registers_;
  std::vector<Index> unrolled_;  // the counters of the loops that are being unrolled
  std::vector<Index> rounds_;    // what each stands for
};

}  // namespace
}  // namespace source

std::string gpu_source(const kernel::Kernel& kernel, const Gpu& gpu) {
  // A program records that it needs 64-bit integers by the same test, so no other kernel may name them.
  Gpu needed = gpu;
  needed.limits.has_i64 = gpu.limits.has_i64 && kernel::uses_wide_integers(kernel);
  return source::Printer(kernel, needed).run();
}

}  // namespace strop::emit
