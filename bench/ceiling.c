// Prints the GFLOP/s of one thread that does nothing but f32 multiply-adds on its widest vectors.

#include <stdio.h>
#include <time.h>

// Enough independent chains to hide the latency of every pipe, and few enough to stay in registers.
#if defined(__AVX512F__)
enum { lanes = 16, chains = 24 };
#elif defined(__AVX__)
enum { lanes = 8, chains = 12 };
#elif defined(__aarch64__)
enum { lanes = 4, chains = 24 };
#else
enum { lanes = 4, chains = 12 };
#endif
enum { steps = 100000 };

typedef float Vector __attribute__((vector_size(lanes * sizeof(float))));

// Volatile, so that the compiler can neither fold nor drop the arithmetic.
static volatile float source = 1e-6F;
static volatile Vector sink;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void multiply_add(void) {
  const Vector zero = {0};
  const Vector factor = zero + source;
  Vector sums[chains];
  for (int chain = 0; chain < chains; ++chain) sums[chain] = zero + source;
  for (int step = 0; step < steps; ++step) {
    // Each sum is also an operand: a product of constants would be hoisted out of the loop.
#pragma GCC unroll 24
    for (int chain = 0; chain < chains; ++chain) sums[chain] += sums[chain] * factor;
  }
  for (int chain = 0; chain < chains; ++chain) sink = sums[chain];
}

int main(void) {
  const double start = now();
  double operations = 0;
  while (now() - start < 0.2) {
    multiply_add();
    operations += 2.0 * lanes * chains * steps;
  }
  printf("%f\n", operations / (now() - start) * 1e-9);
  return 0;
}
