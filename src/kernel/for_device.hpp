#pragma once

#include <optional>
#include <vector>

#include "kernel/ir.hpp"

// From a GPU kernel as its generator wrote it to one that sees only buffers, its group and its item.
namespace strop::kernel {

/// Like `generalise`, but for the tasks too, and with no argument. Gives where in the table each of the
/// kernel's `symbols`, now placeholders, lies.
std::vector<int32_t> abstract_symbols(Kernel& kernel);

/// A number in the code, or else the column that holds it in each instance's row.
struct Field {
  int64_t number = 0;
  bool is_column = false;
};

/// One argument in place of several that lie in the same buffer.
struct Pool {
  Memory memory = Memory::input;
  DType dtype = DType::f32;
  int64_t bytes = 0;
  bool is_constant = false;
};

struct PooledArgument {
  size_t pool = 0;
  Field offset;  ///< in units of `DeviceLaunch::offset_unit`
};

/// How a kernel is launched: for one instance or several, which differ only in their fields. Cluster `c`
/// works for instance `c % instances`.
struct DeviceLaunch {
  int64_t instances = 1;
  int64_t groups = 1;            ///< of each instance, which take turns where it has more tasks
  bool has_idle_groups = false;  ///< else the host leaves out the groups that have no task
  int64_t table_symbols = 0;
  int64_t columns = 0;
  std::vector<Field> slots;  ///< where in the table each of the kernel's `symbols` lies
  Field earlier_failures;    ///< how many the program has before the instance's
  /// Where a size or a requirement fails, its kernel sets the halt word, and those that obey then do nothing.
  /// Only a kernel of one item may do both, since all of a group must read the same.
  bool sets_halt = false;
  bool obeys_halt = false;
  bool checks_rounds = false;  ///< reports one more failure, after the kernel's own, if a loop was cut short
  bool closes_with_barriers = false;  ///< a condition that has a barrier also ends with one
  bool starts_early = false;          ///< before the launches that it depends on have ended
  std::vector<Pool> pools;
  std::vector<PooledArgument> pooled;  ///< empty, or one for each argument
  int64_t offset_unit = 1;             ///< in bytes
};

/// The table's i64 words after the symbols: the status, its numbers, and the halt word.
inline constexpr int64_t words_after_symbols = 2 + Failure::most_numbers;

/// Its arguments are the kernel's own or their pools, and then those of these two that it has.
struct DeviceKernel {
  Kernel kernel;
  std::optional<Memory> table;
  bool has_rows = false;  ///< i32 constants: a row of `columns` for each instance
};

/// Adds the wait of a kernel that starts early, as late as it can come.
void await_earlier_kernels(Kernel& kernel);

DeviceKernel for_device(Kernel kernel, const DeviceLaunch& launch);

}  // namespace strop::kernel
