// A CBLAS library that exports only cblas_sgemm, with a choice of habits and faults:
//
//   right          sums in float32, in an order that depends on nothing
//   precise        sums in float64
//   drifting       the order depends on the shape, which is legal
//   one_ulp        one value of each product is one step too large
//   one_percent    every value is 1% too large
//   dropped_tail   ignores the last term of each sum
//   unwritten      leaves the last value of each product unwritten
//   crash          dies
//   flush_to_zero  leaves that mode on, as a library linked with -ffast-math does
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#ifndef BEHAVIOUR
#define BEHAVIOUR getenv("TEST_CBLAS")
#endif

enum { kRowMajor = 101, kAsIs = 111 };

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

static float dot(const float* a, ptrdiff_t a_step, const float* b, ptrdiff_t b_step, int count,
                 bool backwards, bool precise) {
  float narrow = 0;
  double wide = 0;
  for (int step = 0; step < count; ++step) {
    const int i = backwards ? count - 1 - step : step;
    narrow += a[i * a_step] * b[i * b_step];
    wide += (double)a[i * a_step] * b[i * b_step];
  }
  return precise ? (float)wide : narrow;
}

void cblas_sgemm(int layout, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float* a, int a_stride, const float* b, int b_stride, float beta, float* c,
                 int c_stride) {
  if (layout != kRowMajor) {
    cblas_sgemm(kRowMajor, b_form, a_form, n, m, k, alpha, b, b_stride, a, a_stride, beta, c,
                c_stride);
    return;
  }
  if (is("crash")) {
    raise(SIGSEGV);
  }
  const ptrdiff_t a_row = a_form == kAsIs ? a_stride : 1;
  const ptrdiff_t a_step = a_form == kAsIs ? 1 : a_stride;
  const ptrdiff_t b_column = b_form == kAsIs ? 1 : b_stride;
  const ptrdiff_t b_step = b_form == kAsIs ? b_stride : 1;
  const int terms = is("dropped_tail") ? k - 1 : k;
  const bool backwards = is("drifting") && (m + n) % 2 == 1;
  const bool precise = is("precise");
  const float scale = is("one_percent") ? 1.01F * alpha : alpha;
  const ptrdiff_t values = (ptrdiff_t)m * n - (is("unwritten") ? 1 : 0);
  for (ptrdiff_t index = 0; index < values; ++index) {
    const ptrdiff_t row = index / n;
    const ptrdiff_t column = index % n;
    const float sum =
        dot(a + row * a_row, a_step, b + column * b_column, b_step, terms, backwards, precise);
    float* value = c + row * c_stride + column;
    *value = beta == 0 ? scale * sum : scale * sum + beta * *value;
  }
  if (is("one_ulp")) {
    c[0] = nextafterf(c[0], INFINITY);
  }
  set_float_mode();
}
