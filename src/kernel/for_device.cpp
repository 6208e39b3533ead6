// The kernel's body is rewritten where it stands, and gets a head that binds its symbols, the offsets of its
// pooled arguments and its task. The table is read and written as pairs of i32, the low half first, since not
// every device has 64-bit atomics or loads.
#include "kernel/for_device.hpp"

#include <algorithm>
#include <set>
#include <type_traits>
#include <utility>

#include "base/arithmetic.hpp"
#include "kernel/walk.hpp"

namespace strop::kernel {
namespace {

constexpr Type table_half{DType::i32, 1};
constexpr Type table_word{DType::i64, 1};
constexpr int half_bits = 32;

// PoCL gives all items the branch that the first takes, if it lies between a barrier and the end of the
// condition around that barrier.
void close_with_barriers(Block& body) {
  for_each_form(body, []<class Form>([[maybe_unused]] Form& form) {
    if constexpr (std::is_same_v<Form, When>) {
      if (any_form<Barrier>(form.body) && !std::holds_alternative<Barrier>(form.body.back().form))
        form.body.push_back({Barrier{}});
    }
  });
}

class DeviceRewriter {
 public:
  DeviceRewriter(Kernel kernel, const DeviceLaunch& launch)
      : kernel_(std::move(kernel)),
        launch_(launch),
        group_(Index::variable("group", {0, launch.instances * launch.groups - 1})) {
    for_each_form(kernel_.body, [&]<class Form>([[maybe_unused]] const Form& form) {
      if constexpr (requires { form.result; }) values_ = std::max(values_, form.result.id + 1);
      if constexpr (requires { form.gives; })
        values_ = std::max(values_, form.gives.value_or(Value{}).id + 1);
      if constexpr (std::is_same_v<Form, Declare>) registers_ = std::max(registers_, form.target.id + 1);
    });
  }

  DeviceKernel finish() && {
    Block body = std::exchange(kernel_.body, {});
    if (!launch_.pooled.empty()) pool_arguments();
    table_ = {static_cast<int>(kernel_.buffers.size()), DType::i32};
    rows_ = {table_.id + 1, DType::i32};
    bind_symbols(body);
    const bool reads_what_it_sets = uses_table_ && !kernel_.bound_symbols.empty();
    bind_offsets();

    Index tasks = kernel_.tasks;
    if (launch_.obeys_halt) tasks *= 1 - bind(load_halt(), {0, 1});
    if (reads_what_it_sets && kernel_.group_size > 1) add(Barrier{true});
    for_own_tasks(tasks, body);
    if (launch_.checks_rounds) check_rounds();
    if (launch_.closes_with_barriers) close_with_barriers(kernel_.body);
    return declare_arguments();
  }

 private:
  template <class Form>
  void add(Form form) {
    block_->push_back({std::move(form)});
  }

  template <class Form, class... Fields>
  Value define(Type type, Fields... fields) {
    const Value result{values_++, type};
    add(Form{result, std::move(fields)...});
    return result;
  }

  template <class Body>
  Block nested(const Body& body) {
    Block inner;
    Block* outer = std::exchange(block_, &inner);
    body();
    block_ = outer;
    return inner;
  }

  template <class Body>
  void when(const Condition& condition, const Body& body) {
    if (condition.always()) {
      body();
    } else {
      add(When{condition, nested(body)});
    }
  }

  Value compute(Type type, ScalarOp op, std::vector<Value> operands) {
    return define<Compute>(type, op, std::move(operands));
  }
  Value half_of(const Index& index) { return define<IndexValue>(table_half, index); }

  Index bind(Value value, Interval bounds) {
    if (bounds.min == bounds.max) return bounds.min;
    Index variable = Index::variable(format("v{}", value.id), bounds);
    add(Bind{variable, value});
    return variable;
  }

  Index named(const Index& index) {
    if (index.is_constant() || index.as_atom() != nullptr) return index;
    return bind(define<IndexValue>(fits_i32(index.bounds()) ? table_half : table_word, index),
                index.bounds());
  }

  [[nodiscard]] Index cluster() const { return group_ / kernel_.cluster_size; }

  Index read(const Field& field, int64_t most) {
    if (!field.is_column) return field.number;
    uses_rows_ = true;
    return bind(
        define<Load>(table_half, rows_, cluster() % launch_.instances * launch_.columns + field.number),
        {0, most});
  }

  // Places in the table count halves.
  [[nodiscard]] int64_t status_place() const { return 2 * launch_.table_symbols; }
  [[nodiscard]] int64_t halt_place() const { return status_place() + 2 * (words_after_symbols - 1); }
  Index place_of(const Index& symbol) {
    const auto position = std::ranges::find(kernel_.symbols, symbol) - kernel_.symbols.begin();
    return 2 * read(launch_.slots.at(static_cast<size_t>(position)), launch_.table_symbols - 1);
  }

  Value load_table(const Index& place) {
    uses_table_ = true;
    return define<Load>(table_half, table_, place);
  }

  Value raise_halt(int to) {
    writes_table_ = true;
    return define<Atomic>(table_half, AtomicOp::max, table_, Index(halt_place()), std::vector{half_of(to)});
  }

  Value load_halt() {
    if (!launch_.sets_halt) return load_table(halt_place());
    ensure(kernel_.group_size == 1, "a kernel of several items both sets and obeys the halt word");
    return raise_halt(0);
  }

  Index load_symbol(const Index& symbol) {
    const Index place = place_of(symbol);
    const Value low = load_table(place);
    if (fits_i32(symbol.bounds())) return bind(low, symbol.bounds());
    const Value high = compute(table_word, ScalarOp::cast, {load_table(place + 1)});
    const Value bits = compute({DType::u32, 1}, ScalarOp::reinterpret, {low});
    const Value upper = compute(table_word, ScalarOp::shift_left, {high, half_shift()});
    return bind(compute(table_word, ScalarOp::bit_or, {upper, compute(table_word, ScalarOp::cast, {bits})}),
                symbol.bounds());
  }

  Value half_shift() { return define<Literal>(table_word, double{half_bits}); }

  void store_word(const Index& place, Value word) {
    writes_table_ = true;
    const Value high = compute(table_word, ScalarOp::shift_right, {word, half_shift()});
    add(Store{table_, place, compute(table_half, ScalarOp::cast, {word})});
    add(Store{table_, place + 1, compute(table_half, ScalarOp::cast, {high})});
  }

  [[nodiscard]] bool takes_turns() const { return kernel_.tasks.bounds().max > launch_.groups; }

  void bind_symbols(Block& body) {
    std::set<Index, IndexOrder> used;
    const auto collect = [&](const Index& index) {
      for (const Index& leaf : leaves(index)) used.insert(leaf);
    };
    if (launch_.has_idle_groups || takes_turns()) {
      collect(kernel_.tasks);
    } else {
      kernel_.tasks = kernel_.tasks.bounds().max;
    }
    if (!kernel_.symbols.empty()) for_each_index(body, collect);
    for (const Index& symbol : kernel_.symbols) {
      if (!used.contains(symbol)) continue;
      replaced_.push_back(symbol);
      replacements_.push_back(load_symbol(symbol));
    }
    kernel_.tasks = substitute(kernel_.tasks, replaced_, replacements_);
  }

  // The pools come first among the buffers.
  void pool_arguments() {
    own_buffers_ = std::exchange(kernel_.buffers, {});
    for (const Pool& pool : launch_.pools) {
      kernel_.buffers.push_back({pool.memory, pool.dtype, pool.bytes / size_of(pool.dtype),
                                 std::ssize(kernel_.buffers), pool.is_constant});
    }
    for (const BufferDeclaration& buffer : own_buffers_) {
      const size_t id = buffer.is_argument() ? launch_.pooled.at(static_cast<size_t>(buffer.place)).pool
                                             : kernel_.buffers.size();
      moved_.push_back({static_cast<int>(id), 0});
      if (!buffer.is_argument()) kernel_.buffers.push_back(buffer);
    }
  }

  void bind_offsets() {
    for (size_t id = 0; id < own_buffers_.size(); ++id) {
      const BufferDeclaration& buffer = own_buffers_[id];
      if (!buffer.is_argument()) continue;
      const auto& [pool, offset] = launch_.pooled[static_cast<size_t>(buffer.place)];
      const int64_t size = size_of(buffer.dtype);
      const int64_t last = (launch_.pools[pool].bytes - buffer.elements * size) / launch_.offset_unit;
      moved_[id].offset = read(offset, last) * (launch_.offset_unit / size);
    }
  }

  void for_own_tasks(const Index& tasks, Block& body) {
    const Index first = cluster() / launch_.instances * kernel_.cluster_size + group_ % kernel_.cluster_size;
    if (!takes_turns()) {
      when(at_most(first + 1, tasks), [&] { run_task(first, body); });
      return;
    }
    const Index turns = ceil_divide(named(tasks) - first, launch_.groups);
    const Index turn = Index::variable("turn", {0, turns.bounds().max - 1});
    Block inner = nested([&] {
      run_task(first + turn * launch_.groups, body);
      if (kernel_.shared_bytes > 0 && kernel_.group_size > 1) add(Barrier{});
    });
    add(Loop{turn, 0, turns, std::move(inner)});
  }

  void run_task(const Index& task, Block& body) {
    if (!kernel_.task.is_constant()) {
      const Interval bounds = kernel_.task.bounds();
      replaced_.push_back(kernel_.task);
      if (task == group_ && task.bounds() == bounds) {
        replacements_.push_back(group_);
      } else {
        replacements_.push_back(
            bind(define<IndexValue>(fits_i32(bounds) ? table_half : table_word, task), bounds));
      }
    }
    for_each_index(body, [&](Index& index) { index = substitute(index, replaced_, replacements_); });
    if (!moved_.empty()) {
      for_each_place(body, [&](Buffer& buffer, Index& offset) {
        const Moved& moved = moved_[static_cast<size_t>(buffer.id)];
        buffer.id = moved.id;
        offset += moved.offset;
      });
    }
    rewrite(body);
  }

  void rewrite(Block& block) {
    for (Statement& statement : block) std::visit([&](auto& form) { rewrite_form(form); }, statement.form);
  }

  template <class Form>
  void rewrite_form(Form& form) {
    if constexpr (requires { form.body; }) form.body = nested([&] { rewrite(form.body); });
    add(std::move(form));
  }

  void rewrite_form(SetSymbol& set) { store_word(place_of(set.symbol), set.value); }

  void rewrite_form(Fail& fail) {
    writes_table_ = true;
    constexpr int64_t most_failures = int64_t{1} << 30U;
    const Index number =
        read(launch_.earlier_failures, most_failures) + static_cast<int64_t>(fail.failure) + 1;
    const Value before = define<Atomic>(table_half, AtomicOp::compare_exchange, table_, Index(status_place()),
                                        std::vector{half_of(0), half_of(number)});
    if (!fail.numbers.empty()) {
      when(at_most(bind(before, {0, 2 * most_failures - 1}), 0), [&] {
        for (int64_t place = status_place(); const Value value : fail.numbers) store_word(place += 2, value);
      });
    }
    if (launch_.sets_halt) raise_halt(1);
  }

  // A device that has run out of rounds ends every later loop at once, and so this one too. Its count comes
  // from a half of the table that is always 0, so that no compiler can unroll it.
  void check_rounds() {
    constexpr int64_t wanted = 4;
    constexpr int64_t unknown = 1 << 20;
    const Index count = wanted + bind(load_table(halt_place() + 1), {0, unknown});
    const Register done{registers_++, table_half};
    add(Declare{done, half_of(0)});
    const Index round = Index::variable("probe", {0, count.bounds().max - 1});
    add(Loop{round, 0, count, nested([&] {
               add(Assign{done,
                          compute(table_half, ScalarOp::add, {define<Read>(table_half, done), half_of(1)})});
             })});
    Fail fail{kernel_.failures.size(), {}};
    when(at_most(bind(define<Read>(table_half, done), {0, wanted + unknown}), wanted - 1),
         [&] { rewrite_form(fail); });
  }

  DeviceKernel declare_arguments() {
    DeviceKernel result{.has_rows = uses_rows_};
    int64_t place = std::ranges::count_if(kernel_.buffers, &BufferDeclaration::is_argument);
    if (uses_table_ || writes_table_) {
      result.table = writes_table_ ? Memory::output : Memory::input;
      kernel_.buffers.push_back({*result.table, DType::i32, halt_place() + 2, place++});
    }
    if (uses_rows_) {
      const auto id = static_cast<int>(kernel_.buffers.size());
      kernel_.buffers.push_back(
          {Memory::input, DType::i32, launch_.instances * launch_.columns, place, true});
      for_each_place(kernel_.body, [&](Buffer& buffer, const Index& /*offset*/) {
        if (buffer.id == rows_.id) buffer.id = id;
      });
    }
    if (launch_.starts_early) await_earlier_kernels(kernel_);
    kernel_.tasks = launch_.instances * launch_.groups;
    kernel_.task = group_;
    kernel_.symbols.clear();
    kernel_.bound_symbols.clear();
    kernel_.failures.clear();
    verify(kernel_);
    result.kernel = std::move(kernel_);
    return result;
  }

  struct Moved {
    int id = 0;
    Index offset;
  };

  Kernel kernel_;
  const DeviceLaunch& launch_;
  Index group_;
  Block* block_ = &kernel_.body;
  int values_ = 0;
  int registers_ = 0;
  Buffer table_;
  Buffer rows_;
  bool uses_table_ = false;
  bool writes_table_ = false;
  bool uses_rows_ = false;
  std::vector<BufferDeclaration> own_buffers_;  // before they were pooled
  std::vector<Moved> moved_;                    // where each of those went
  std::vector<Index> replaced_;
  std::vector<Index> replacements_;
};

}  // namespace

DeviceKernel for_device(Kernel kernel, const DeviceLaunch& launch) {
  return DeviceRewriter(std::move(kernel), launch).finish();
}

}  // namespace strop::kernel
