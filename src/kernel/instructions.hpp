#pragma once

#include <string_view>
#include <vector>

#include "kernel/builder.hpp"

// CUDA's instructions, of which Metal has `exchange` within `GpuLimits::exchange_width`.
// `GpuLimits::capability` says which of them a target has: all from 75, unless a number is given. Each is one
// PTX instruction or a few, and the PTX manual has its exact meaning.
//
// A *word* is a u32 that holds two f16, the first in its low half, or one tf32. Places in shared memory are
// words. A *warp* is 32 consecutive items, and a *warpgroup* 128; all its items reach its instructions
// together.
namespace strop::kernel {

/// Each is printed as a call of the function of its name.
enum class Instruction : uint8_t {
  exchange,
  pack_halves,
  round_to_tf32,
  exp2_quickly,
  reciprocal_quickly,
  load_fragments,
  multiply_f16,
  multiply_tf32,
  copy_async,
  commit_copies,
  await_copies,
  open_signal,
  copy_bulk,
  prefetch_bulk,
  expect_bytes,

  await_signal,
  publish_shared,
  begin_tiles,
  multiply_tiles,
  commit_tiles,
  await_tiles,
  join_cluster,
  await_cluster,
  store_to_member,
  fence_device,
  load_fresh,
  await_earlier,
};

std::string_view name_of(Instruction instruction);

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_size = 128;
/// What the matrix units multiply.
enum class Factor : uint8_t { f16, tf32 };

// Arithmetic.

/// The 32-bit lanes of the item whose number in the warp differs from this one's by the bits of `distance`.
Value exchange(Builder& b, Value value, int distance);
/// Words of an even number of f32 lanes, rounded to the nearest.
Value pack_halves(Builder& b, Value floats);
/// Likewise, one lane in each word. From 80.
Value round_to_tf32(Builder& b, Value floats);
/// These two are within a few units in the last place of an f32, and flush denormals.
Value exp2_quickly(Builder& b, Value floats);
Value reciprocal_quickly(Builder& b, Value floats);

// A warp's matrices.

/// `ldmatrix`: four matrices of 8 rows by 4 words. Item `i` names row `i % 8` of matrix `i / 8`, and gets
/// from each matrix, as one lane, word `i % 4` of row `i / 4`. The transposition is of f16.
Value load_fragments(Builder& b, const Place& row, bool transposed = false);
/// `mma.sync`: adds 16 rows by 8 words, times 8 words by 8 columns, to four f32 `sums`. With `g` = `i / 4`
/// and `t` = `i % 4`, item `i` has
///   left   word t of the rows g and g + 8, and then word t + 4 of both
///   right  words t and t + 4 of column g
///   sums   columns 2t and 2t + 1 of row g, and then of row g + 8
/// tf32 is from 80.
void multiply_fragments(Builder& b, Factor factor, Value left, Value right, Register sums);

// Copies that the item does not wait for. From 80.

/// `cp.async`: 4, 8 or 16 aligned bytes of an argument. Unless `exists`, it writes zeros and reads nothing.
/// `is_read_again` keeps them in the first cache.
void copy_async(Builder& b, const Place& to, const Place& from, int bytes, const Condition& exists = {},
                bool is_read_again = false);
/// Closes a batch of this item's copies, which may be empty.
void commit_copies(Builder& b);
/// Waits for all but this item's `pending` latest batches. Other items see them after a barrier.
void await_copies(Builder& b, int pending);

// Bulk copies, which one item starts. From 90. A *signal* is an `mbarrier`: two aligned words.

/// Once for each signal, and a barrier before another item uses it.
void open_signal(Builder& b, const Place& signal);
/// A multiple of 16 aligned bytes of an argument. Each copy ends one phase of the signal.
void copy_bulk(Builder& b, const Place& to, const Place& from, int64_t bytes, const Place& signal);
/// Into the second cache. The bytes must lie in the buffer.
void prefetch_bulk(Builder& b, const Place& from, int64_t bytes);
/// The signal's phase ends when `store_to_member` has brought this many bytes.
void expect_bytes(Builder& b, const Place& signal, const Index& bytes);
/// Waits for the end of the signal's phase of this number, from 0, and shows the item what was written.
void await_signal(Builder& b, const Place& signal, const Index& phase);

// A warpgroup's matrices. 90 alone.

/// Between an item's own writes to shared memory and the barrier after which tiles are multiplied from it.
void publish_shared(Builder& b);
/// Before a run of `multiply_tiles` into these sums.
void begin_tiles(Builder& b, const std::vector<Register>& sums);
/// `wgmma`: starts to add 64 rows by 8 words, times 8 words by 8 columns for each of `sums`. Warp `w` has the
/// rows from 16w, as in `multiply_fragments`. Each operand is rows, or columns, of `row_words` (8, 16 or 32),
/// from a multiple of 8 rows in a buffer aligned to 1024 bytes, and is named by its first row's first word as
/// if it were not swizzled. Swizzled, the four words at `4c` of row `r` lie at `4(c xor r % 8 × row_words /
/// 32)`.
void multiply_tiles(Builder& b, Factor factor, const Place& left, const Place& right, int row_words,
                    const std::vector<Register>& sums);
void commit_tiles(Builder& b);
/// Waits for all but the `pending` latest batches. Until its own has ended, neither a product's operands nor
/// its sums may be touched, except by more products.
void await_tiles(Builder& b, int pending, const std::vector<Register>& sums);

// Clusters: see `Builder::clusters`. From 90.

/// The two halves of a barrier over all the cluster's items, and over all their shared memory.
void join_cluster(Builder& b);
void await_cluster(Builder& b);
/// `st.async`: four aligned words to that member's shared memory, which count towards its `signal`. A barrier
/// must have shown that its signal is open, and it must not end before they have come.
void store_to_member(Builder& b, const Index& member, const Place& to, Value words, const Place& signal);

// Between the groups of a launch.

/// Orders this item's accesses, and those that barriers have shown it, for the whole device.
void fence_device(Builder& b);
/// Four aligned f32 of an output, past the first cache.
Value load_fresh(Builder& b, const Place& from);

// `await_earlier` is not for generators. From 90, a kernel starts before those before it have ended, and
// `for_device` makes it wait for them just before it touches any argument that is not constant.

}  // namespace strop::kernel
