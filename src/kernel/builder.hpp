#pragma once

#include <functional>
#include <vector>

#include "kernel/ir.hpp"

namespace strop::kernel {

/// Appends statements to a kernel, simplifying as it goes: loops that run once or never, conditions that the
/// bounds decide, and shuffles that move nothing leave no statement behind.
class Builder {
 public:
  explicit Builder(std::vector<Index> symbols);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() = default;

  /// Sets the number of tasks, and gives the one that this call of the kernel does.
  Index tasks(const Index& count);
  [[nodiscard]] Index task() const { return kernel_.task; }
  /// The task that this thread ran before, or -1.
  [[nodiscard]] Index previous_task() const { return kernel_.previous; }

  /// The launch's next argument.
  Buffer argument(Memory memory, DType dtype, int64_t elements);
  Buffer scratch(DType dtype, int64_t elements);

  Value literal(Type type, double number);
  Value index_value(DType dtype, const Index& index);
  /// Any operation but `cast`.
  Value apply(ScalarOp op, std::vector<Value> operands);
  Value cast(Value value, DType dtype);
  Value add(Value a, Value b) { return apply(ScalarOp::add, {a, b}); }
  Value subtract(Value a, Value b) { return apply(ScalarOp::subtract, {a, b}); }
  Value multiply(Value a, Value b) { return apply(ScalarOp::multiply, {a, b}); }
  Value multiply(Value a, double b) { return b == 1 ? a : multiply(a, literal(a.type, b)); }
  Value multiply_add(Value a, Value b, Value c);
  Value multiply_add(Value a, double b, Value c);
  Value shift_left(Value value, int bits);
  Value reinterpret(Value value, DType dtype);
  Value choose(const Condition& condition, Value if_true, Value if_false);

  Value splat(Value scalar, int lanes);
  /// `count` lanes from `first` on.
  Value part(Value vector, int first, int count);
  Value pack(std::vector<Value> scalars);

  Value load(Buffer buffer, const Index& offset, int lanes);
  void store(Buffer buffer, const Index& offset, Value value);
  void prefetch(Buffer buffer, const Index& offset, CacheLevel level);

  Register declare(Value initial);
  Value read(Register source);
  void assign(Register target, Value value);

  void loop(const Index& begin, const Index& end, const std::function<void(const Index&)>& body);
  void loop(const Index& count, const std::function<void(const Index&)>& body) { loop(0, count, body); }
  void when(const Condition& condition, const std::function<void()>& body);

  /// The verified kernel.
  Kernel finish() &&;

 private:
  template <class Form, class... Fields>
  Value define(Type type, Fields&&... fields);
  Block nested(const std::function<void()>& body);
  Value shuffle(Value source, std::vector<int> lanes);

  Kernel kernel_;
  Block* block_ = &kernel_.body;
  int values_ = 0;
  int registers_ = 0;
  int loops_ = 0;
  int arguments_ = 0;
};

}  // namespace strop::kernel
