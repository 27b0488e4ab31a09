// A CBLAS library that exports only cblas_sgemm, with a choice of habits and faults:
//
//   right          sums in float32, in an order that depends on nothing
//   precise        sums in float64
//   drifting       the order depends on the shape, which is legal
//   noisy          from 2 rows, errors are several times the usual, and still within the bounds
//   threshold      sequential up to 2 rows, and 16 interleaved sums from 3
//   panels         sequential in panels of 48 terms
//   by_place       sums the last of an odd number of rows in reverse, unless it is alone
//   scores_drift   in reverse from 3 rows, if the terms are as many as a head of synth:tiny has
//   values_drift   in reverse from 3 rows, if the columns are
//   one_ulp        one value of each product is one step too large
//   one_percent    every value is 1% too large
//   ten_percent    every value is 10% too large
//   dropped_tail   ignores the last term of each sum
//   wrong_from_5   does that only from 5 rows
//   wrong_alone    does that only for a single row
//   lost_column    column 200 is zero, from 2 rows
//   half_row       row 37 is half its size
//   zeros          every value is zero
//   first_call     the first product of a process is 1% too large
//   flaky_from_33  from 33 rows, one call in two is in reverse
//   saturating     clamps A to [-1, 1], so that only larger values show the fault
//   tf32           rounds A to TF32 from 2 rows and 1,024 terms, inside the worst-case bound
//   flaky          one call in twenty is 1% too large
//   unwritten      leaves the last value of each product unwritten
//   overrun        writes a zero after the last value of C
//   clobbers       changes the first value of A by one step, afterwards
//   reads_c        multiplies C by a beta of zero
//   exits          ends the program with status 0
//   vanishes       does that without running exit handlers
//   chatty         prints a line on stdout for each product
//   crash          dies of SIGSEGV
//   pipe           dies of SIGPIPE
//   slow           takes 20 ms over each product
//   hang           never returns
//   hang_at_7      never returns from a product of 7 rows
//   flush_to_zero  leaves that mode on, as a library linked with -ffast-math does
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef BEHAVIOUR
#define BEHAVIOUR getenv("TEST_CBLAS")
#endif

enum { kRowMajor = 101, kAsIs = 111, kLanes = 16, kPanel = 48, kHeadWidth = 32 };

enum order { kSequential, kReverse, kInterleaved, kPanels, kWide };

static bool is(const char* behaviour) {
  return strcmp(BEHAVIOUR, behaviour) == 0;
}

__attribute__((constructor)) static void set_float_mode(void) {
  if (is("flush_to_zero")) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(1UL << 24));
#endif
  }
}

struct vector {
  const float* values;
  ptrdiff_t step;
  bool in_tf32;
};

static float to_tf32(float value) {
  union {
    float value;
    uint32_t bits;
  } both = {value};
  both.bits = (both.bits + 0x1000U) & ~0x1FFFU;
  return both.value;
}

static float term(struct vector a, struct vector b, int index) {
  const float value = a.in_tf32 ? to_tf32(a.values[index * a.step]) : a.values[index * a.step];
  return (is("saturating") ? fmaxf(-1, fminf(value, 1)) : value) * b.values[index * b.step];
}

/// Adds the terms from `first`, `stride` apart, and stops short of `end`.
static float chain(struct vector a, struct vector b, int first, int end, int stride) {
  float sum = 0;
  for (int i = first; stride > 0 ? i < end : i > end; i += stride) {
    sum += term(a, b, i);
  }
  return sum;
}

static float dot(struct vector a, struct vector b, int count, enum order order) {
  float sum = 0;
  double wide = 0;
  switch (order) {
    case kSequential:
      return chain(a, b, 0, count, 1);
    case kReverse:
      return chain(a, b, count - 1, -1, -1);
    case kInterleaved:
      for (int lane = 0; lane < kLanes; ++lane) {
        sum += chain(a, b, lane, count, kLanes);
      }
      return sum;
    case kPanels:
      for (int first = 0; first < count; first += kPanel) {
        sum += chain(a, b, first, first + kPanel < count ? first + kPanel : count, 1);
      }
      return sum;
    case kWide:
      for (int i = 0; i < count; ++i) {
        wide += (double)a.values[i * a.step] * b.values[i * b.step];
      }
      return (float)wide;
  }
  abort();
}

static enum order order_of(int m, int n, int k, ptrdiff_t row) {
  const bool stage_drifts =
      (is("scores_drift") && k == kHeadWidth) || (is("values_drift") && n == kHeadWidth);
  const bool left_over = m > 1 && m % 2 == 1 && row == m - 1;
  if ((is("drifting") && (m + n) % 2 == 1) || (stage_drifts && m >= 3) ||
      (is("by_place") && left_over)) {
    return kReverse;
  }
  if (is("threshold") && m >= 3) {
    return kInterleaved;
  }
  if (is("panels")) {
    return kPanels;
  }
  return is("precise") ? kWide : kSequential;
}

static unsigned count_call(void) {
  static atomic_uint calls;
  return ++calls;
}

/// The factor by which one value of a product is wrong.
static float spoiled(int m, ptrdiff_t row, ptrdiff_t column) {
  if (is("zeros") || (is("lost_column") && m > 1 && column == 200)) {
    return 0;
  }
  if (is("noisy") && m > 1) {
    return column % 2 == 0 ? 1 + 0x7p-23F : 1 - 0x7p-23F;
  }
  return is("half_row") && row == 37 ? 0.5F : 1;
}

void cblas_sgemm(int layout, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float* a, int a_stride, const float* b, int b_stride, float beta, float* c,
                 int c_stride) {
  if (layout != kRowMajor) {
    cblas_sgemm(kRowMajor, b_form, a_form, n, m, k, alpha, b, b_stride, a, a_stride, beta, c,
                c_stride);
    return;
  }
  if (is("pipe")) {
    raise(SIGPIPE);
  }
  if (is("crash")) {
    raise(SIGSEGV);
  }
  if (is("exits")) {
    exit(0);
  }
  if (is("vanishes")) {
    _exit(0);
  }
  if (is("chatty")) {
    puts("sgemm");
  }
  if (is("slow")) {
    usleep(20000);
  }
  while (is("hang") || (is("hang_at_7") && m == 7)) {
    pause();
  }
  const ptrdiff_t a_row = a_form == kAsIs ? a_stride : 1;
  const ptrdiff_t a_step = a_form == kAsIs ? 1 : a_stride;
  const ptrdiff_t b_column = b_form == kAsIs ? 1 : b_stride;
  const ptrdiff_t b_step = b_form == kAsIs ? b_stride : 1;
  const unsigned call = count_call();
  const bool drops_tail =
      is("dropped_tail") || (is("wrong_from_5") && m >= 5) || (is("wrong_alone") && m == 1);
  const int terms = drops_tail ? k - 1 : k;
  const bool too_large =
      is("one_percent") || (is("flaky") && call % 20 == 0) || (is("first_call") && call == 1);
  const bool strays = is("flaky_from_33") && m >= 33 && call % 2 == 0;
  const float scale = (is("ten_percent") ? 1.1F : too_large ? 1.01F : 1) * alpha;
  const ptrdiff_t values = (ptrdiff_t)m * n - (is("unwritten") ? 1 : 0);
  for (ptrdiff_t index = 0; index < values; ++index) {
    const ptrdiff_t row = index / n;
    const ptrdiff_t column = index % n;
    const struct vector x = {a + row * a_row, a_step, is("tf32") && m > 1 && k >= 1024};
    const struct vector w = {b + column * b_column, b_step, false};
    const enum order order = strays ? kReverse : order_of(m, n, k, row);
    const float sum = spoiled(m, row, column) * dot(x, w, terms, order);
    float* value = c + row * c_stride + column;
    *value = beta == 0 && !is("reads_c") ? scale * sum : scale * sum + beta * *value;
  }
  if (is("one_ulp")) {
    c[0] = nextafterf(c[0], INFINITY);
  }
  if (is("overrun")) {
    c[(ptrdiff_t)(m - 1) * c_stride + n] = 0;
  }
  if (is("clobbers")) {
    *(float*)a = nextafterf(*a, INFINITY);
  }
  set_float_mode();
}
