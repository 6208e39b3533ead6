#include "kernel/builder.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/half.hpp"
#include "kernel/maths/functions.hpp"

namespace strop::kernel {
namespace {

// Two sizes that the run requires to be equal may have different bounds. The code for the values that only
// one of them can take lies wholly outside the other's buffer, and is never reached. So does a GPU's access
// under conditions that can each hold, but not together.
bool is_ruled_out(const Kernel& kernel, Buffer buffer, const Index& offset, int lanes) {
  const auto [least, greatest] = offset.bounds();
  return (!kernel.symbols.empty() || kernel.group_size > 0) &&
         (greatest < 0 || least + lanes > kernel.buffers.at(static_cast<size_t>(buffer.id)).elements);
}

Failure reached_the_impossible() {
  return {{"a bug in Strop: a kernel reached an access outside its buffer"}};
}

// Nothing for the operations that every target has.
std::optional<maths::Term> expanded(ScalarOp op, maths::Term x, maths::Term y, const Kernel& kernel) {
  // Most GPUs lack f64, or are slow at it.
  const DType widest = kernel.group_size > 0 ? DType::f32 : DType::f64;
  switch (op) {
    case ScalarOp::remainder: return is_float(x.dtype()) ? std::optional(remainder(x, y)) : std::nullopt;
    case ScalarOp::power: return is_float(x.dtype()) ? power(x, y, widest) : integer_power(x, y);
    case ScalarOp::floor: return floor(x);
    case ScalarOp::round: return round(x);
    case ScalarOp::exp: return exp(x);
    case ScalarOp::expm1: return expm1(x);
    case ScalarOp::log: return log(x);
    case ScalarOp::log1p: return log1p(x);
    case ScalarOp::sin: return sin(x, widest);
    case ScalarOp::cos: return cos(x, widest);
    case ScalarOp::atan: return atan(x);
    case ScalarOp::tanh: return tanh(x);
    case ScalarOp::erf: return erf(x);
    case ScalarOp::sigmoid: return sigmoid(x);
    default: return std::nullopt;
  }
}

}  // namespace

DType left_element(Primitive dot) {
  return dot == Primitive::dot_shorts || dot == Primitive::dot_bytes ? right_element(dot) : DType::u8;
}
DType right_element(Primitive dot) { return dot == Primitive::dot_shorts ? DType::i16 : DType::i8; }
int elements_in_word(Primitive dot) { return 4 / static_cast<int>(size_of(right_element(dot))); }

Builder::Builder(std::vector<Index> symbols, Repertoire repertoire) : repertoire_(std::move(repertoire)) {
  kernel_.symbols = std::move(symbols);
}

template <class Form, class... Fields>
Value Builder::define(Type type, Fields&&... fields) {
  const Value result{values_++, type};
  block_->push_back({Form{result, std::forward<Fields>(fields)...}});
  return result;
}

Block Builder::nested(const std::function<void()>& body) {
  Block inner;
  Block* outer = std::exchange(block_, &inner);
  body();
  block_ = outer;
  return inner;
}

Index Builder::tasks(const Index& count) {
  const int64_t last = std::max<int64_t>(count.bounds().max - 1, 0);
  kernel_.tasks = count;
  kernel_.task = Index::variable("task", {0, last});
  kernel_.previous = last == 0 ? Index(-1) : Index::variable("previous", {-1, last});
  return kernel_.task;
}

Index Builder::items(int group_size) {
  kernel_.group_size = group_size;
  kernel_.item = group_size == 1 ? Index(0) : Index::variable("item", {0, group_size - 1});
  return kernel_.item;
}

Buffer Builder::argument(Memory memory, DType dtype, int64_t elements) {
  kernel_.buffers.push_back({memory, dtype, elements, arguments_++});
  return {static_cast<int>(kernel_.buffers.size()) - 1, dtype};
}

Buffer Builder::constant(DType dtype, int64_t elements) {
  const Buffer buffer = argument(Memory::input, dtype, elements);
  kernel_.buffers.back().is_constant = is_for_gpu();
  return buffer;
}

Buffer Builder::scratch(DType dtype, int64_t elements) {
  constexpr int64_t cache_line = 64;
  kernel_.buffers.push_back({Memory::scratch, dtype, elements, kernel_.scratch_bytes});
  kernel_.scratch_bytes += round_up(checked_multiply(elements, size_of(dtype)), cache_line);
  return {static_cast<int>(kernel_.buffers.size()) - 1, dtype};
}

Buffer Builder::shared(DType dtype, int64_t elements, int64_t alignment) {
  constexpr int64_t vector_bytes = 16;
  kernel_.shared_bytes = round_up(kernel_.shared_bytes, alignment);
  kernel_.buffers.push_back({Memory::shared, dtype, elements, kernel_.shared_bytes});
  // A narrow element has a word to itself, since GLSL has no smaller variable. Only CUDA keeps f16 here.
  const int64_t size = dtype == DType::f16 ? size_of(dtype) : std::max<int64_t>(size_of(dtype), 4);
  kernel_.shared_bytes += round_up(checked_multiply(elements, size), vector_bytes);
  return {static_cast<int>(kernel_.buffers.size()) - 1, dtype};
}

Value Builder::literal(Type type, double number) { return define<Literal>(type, number); }
Value Builder::index_value(DType dtype, const Index& index) { return define<IndexValue>({dtype, 1}, index); }

// A statement joins its block only once its own blocks are complete, so the table comes before all those that
// are open.
Value Builder::table(const std::vector<float>& numbers) {
  const auto [known, is_new] = tables_.try_emplace(numbers);
  if (is_new) {
    Block* inner = std::exchange(block_, &kernel_.body);
    std::vector<Value> scalars;
    for (const float number : numbers) scalars.push_back(literal({DType::f32, 1}, number));
    known->second = pack(std::move(scalars));
    block_ = inner;
  }
  return known->second;
}

DType Builder::index_type(Interval bounds) const {
  return is_for_gpu() && fits_i32(bounds) ? DType::i32 : DType::i64;
}

Index Builder::bind(Value number, Interval bounds) {
  Index variable = Index::variable(format("v{}", number.id), bounds);
  block_->push_back({Bind{variable, number}});
  return variable;
}

Index Builder::index_of(Value scalar, Interval bounds) {
  if (bounds.min == bounds.max) return bounds.min;
  const DType given = scalar.type.dtype;
  const DType dtype = given == DType::i32 || size_of(given) < 4 ? index_type(bounds) : DType::i64;
  Value number = cast(scalar, dtype);
  if (given != DType::boolean || bounds != Interval{0, 1}) {
    number = apply(ScalarOp::max, {number, index_value(dtype, bounds.min)});
    number = apply(ScalarOp::min, {number, index_value(dtype, bounds.max)});
  }
  return bind(number, bounds);
}

Index Builder::named(const Index& index, Interval bounds) {
  if (index.is_constant()) return index;
  if (bounds.min == bounds.max) return bounds.min;
  return bind(index_value(index_type(bounds), index), bounds);
}

Condition Builder::any(Value mask) {
  if (mask.type.lanes > 1 && !is_for_gpu()) mask = cast(lane_bits(mask), DType::boolean);
  Value either = part(mask, 0, 1);
  for (int lane = 1; lane < mask.type.lanes; ++lane)
    either = apply(ScalarOp::bit_or, {either, part(mask, lane, 1)});
  return at_most(1, index_of(either, {0, 1}));
}

Value Builder::apply(ScalarOp op, std::vector<Value> operands) {
  if (const auto term = expanded(op, {this, operands.at(0)}, {this, operands.back()}, kernel_))
    return term->value;
  Type type = operands.back().type;
  if (compares(op)) type.dtype = DType::boolean;
  return define<Compute>(type, op, std::move(operands));
}

Value Builder::apply(Primitive op, std::vector<Value> operands) {
  const Type type = operands.at(0).type;
  return define<Compute>(type, op, std::move(operands));
}

Value Builder::cast(Value value, DType dtype) {
  if (value.type.dtype == dtype) return value;
  if (is_half(value.type.dtype)) return cast(maths::widen({this, value}).value, dtype);
  if (is_half(dtype)) return maths::narrow({this, value}, dtype).value;
  return define<Compute>({dtype, value.type.lanes}, ScalarOp::cast, std::vector{value});
}

Value Builder::cast_quickly(Value value, DType dtype) {
  if (!is_for_gpu() || value.type.dtype == dtype) return cast(value, dtype);
  return define<Compute>({dtype, value.type.lanes},
                         dtype == DType::f16 ? Primitive::narrow_half : Primitive::widen_half,
                         std::vector{value});
}

Value Builder::multiply_add(Value a, Value b, Value c) {
  if (!is_float(a.type.dtype)) return add(multiply(a, b), c);
  return define<Compute>(c.type, Primitive::multiply_add, std::vector{a, b, c});
}

Value Builder::multiply_add(Value a, double b, Value c) {
  if (b == 1) return add(c, a);
  if (b == -1) return subtract(c, a);
  return multiply_add(a, literal(a.type, b), c);
}

Value Builder::dot(Primitive op, Value left, Value right, Value sum) {
  if (std::ranges::count(repertoire_.dots, op) > 0)
    return define<Compute>(sum.type, op, std::vector{left, right, sum});
  const int bits = 32 / elements_in_word(op);
  const auto element = [&](Value word, DType dtype, int position) {
    const Value top = shift_left(word, 32 - bits * (position + 1));
    const Value extended = apply(ScalarOp::shift_right, {top, literal(word.type, 32 - bits)});
    return dtype == DType::u8 ? apply(ScalarOp::bit_and, {extended, literal(word.type, 255)}) : extended;
  };
  for (int position = 0; position < elements_in_word(op); ++position) {
    const Value factor = element(left, left_element(op), position);
    sum = multiply_add(factor, element(right, right_element(op), position), sum);
  }
  return sum;
}

Value Builder::nearest(Value real, DType dtype) {
  return define<Compute>({dtype, real.type.lanes}, Primitive::nearest, std::vector{real});
}

Value Builder::shift_left(Value value, int bits) {
  return apply(ScalarOp::shift_left, {value, literal(value.type, bits)});
}

Value Builder::reinterpret(Value value, DType dtype) {
  return define<Compute>({dtype, value.type.lanes}, ScalarOp::reinterpret, std::vector{value});
}

Value Builder::lane_bits(Value mask) {
  return define<Compute>({DType::u64, 1}, Primitive::lane_bits, std::vector{mask});
}

Value Builder::trailing_zeros(Value integer) {
  return define<Compute>(integer.type, Primitive::trailing_zeros, std::vector{integer});
}

Value Builder::choose(const Condition& condition, Value if_true, Value if_false) {
  if (condition.always()) return if_true;
  if (condition.never()) return if_false;
  return define<Choose>(if_true.type, condition, if_true, if_false);
}

Value Builder::shuffle(Value source, std::vector<int> lanes) {
  const Type type{source.type.dtype, static_cast<int>(lanes.size())};
  return define<Shuffle>(type, source, std::move(lanes));
}

Value Builder::splat(Value scalar, int lanes) {
  return scalar.type.lanes == lanes ? scalar
                                    : shuffle(scalar, std::vector<int>(static_cast<size_t>(lanes), 0));
}

Value Builder::part(Value vector, int first, int count) {
  if (first == 0 && count == vector.type.lanes) return vector;
  std::vector<int> lanes(static_cast<size_t>(count));
  std::iota(lanes.begin(), lanes.end(), first);
  return shuffle(vector, std::move(lanes));
}

Value Builder::pack(std::vector<Value> scalars) {
  if (scalars.size() == 1) return scalars[0];
  const Type type{scalars.at(0).type.dtype, static_cast<int>(scalars.size())};
  return define<Pack>(type, std::move(scalars));
}

Value Builder::load(Buffer buffer, const Index& offset, int lanes) {
  if (is_ruled_out(kernel_, buffer, offset, lanes)) {
    fail(reached_the_impossible(), {});
    return literal({buffer.dtype, lanes}, 0);
  }
  return define<Load>({buffer.dtype, lanes}, buffer, offset);
}

Value Builder::load_words(Buffer buffer, const Index& offset, int words) {
  if (is_ruled_out(kernel_, buffer, offset, words * 4 / static_cast<int>(size_of(buffer.dtype)))) {
    fail(reached_the_impossible(), {});
    return literal({DType::i32, words}, 0);
  }
  return define<Load>({DType::i32, words}, buffer, offset);
}

void Builder::store(Buffer buffer, const Index& offset, Value value) {
  if (is_ruled_out(kernel_, buffer, offset, value.type.lanes)) {
    fail(reached_the_impossible(), {});
    return;
  }
  block_->push_back({Store{buffer, offset, value}});
}

void Builder::prefetch(Buffer buffer, const Index& offset, CacheLevel level) {
  block_->push_back({Prefetch{buffer, offset, level}});
}

Value Builder::load_matrix(Buffer buffer, const Index& offset, int64_t pitch, bool is_right) {
  return define<LoadMatrix>({DType::f16, matrix_lanes}, buffer, offset, pitch, is_right);
}

void Builder::store_matrix(Buffer buffer, const Index& offset, int64_t pitch, Value value) {
  block_->push_back({StoreMatrix{buffer, offset, pitch, value}});
}

Value Builder::atomic(AtomicOp op, Buffer buffer, const Index& offset, std::vector<Value> operands) {
  return define<Atomic>({DType::i32, 1}, op, buffer, offset, std::move(operands));
}

void Builder::barrier(bool covers_outputs) {
  if (kernel_.group_size > 1) block_->push_back({Barrier{covers_outputs}});
}

void Builder::issue(Issue instruction) { block_->push_back({std::move(instruction)}); }

Value Builder::issue(Issue instruction, Type result) {
  const Value given{values_++, result};
  instruction.gives = given;
  issue(std::move(instruction));
  return given;
}

Register Builder::declare(Value initial) {
  const Register target{registers_++, initial.type};
  block_->push_back({Declare{target, initial}});
  return target;
}

Value Builder::read(Register source) { return define<Read>(source.type, source); }
void Builder::assign(Register target, Value value) { block_->push_back({Assign{target, value}}); }

void Builder::loop(const Index& begin, const Index& end, const std::function<void(const Index&)>& body,
                   int unroll) {
  if (always_at_most(end, begin)) return;
  const Interval bounds{begin.bounds().min, end.bounds().max - 1};
  if (bounds.min == bounds.max || always_at_most(end, begin + 1)) {
    when(at_most(begin + 1, end), [&] { body(bounds.min == bounds.max ? Index(bounds.min) : begin); });
    return;
  }
  const Index counter = Index::variable(format("i{}", loops_++), bounds);
  Block inner = nested([&] { body(counter); });
  block_->push_back({Loop{counter, begin, end, std::move(inner), unroll}});
}

void Builder::when(const Condition& condition, const std::function<void()>& body) {
  if (condition.always()) {
    body();
  } else if (!condition.never()) {
    Block inner = nested(body);
    block_->push_back({When{condition, std::move(inner)}});
  }
}

void Builder::repeat_while(Value first, const std::function<Value()>& body) {
  const Register running = declare(first);
  Block inner = nested([&] { assign(running, body()); });
  block_->push_back({While{running, std::move(inner)}});
}

void Builder::set_symbol(const Index& symbol, Value value) {
  if (symbol.is_constant()) return;
  if (std::ranges::count(kernel_.bound_symbols, symbol) == 0) kernel_.bound_symbols.push_back(symbol);
  block_->push_back({SetSymbol{symbol, value}});
}

void Builder::fail(const Failure& failure, std::vector<Value> numbers) {
  std::vector<Failure>& known = kernel_.failures;
  const auto position = static_cast<size_t>(std::ranges::find(known, failure) - known.begin());
  if (position == known.size()) known.push_back(failure);
  block_->push_back({Fail{position, std::move(numbers)}});
}

Kernel Builder::finish() && {
  verify(kernel_);
  return std::move(kernel_);
}

}  // namespace strop::kernel
