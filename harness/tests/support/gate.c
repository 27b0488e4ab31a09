// The library of cblas.c behind a gate. While the file $TEST_GATE exists, a product writes the id of
// its Slurm task to $TEST_GATE_REACHED and waits, so that a test can act at a known point of a run.
#include <stdio.h>
#include <unistd.h>

#define BEHAVIOUR "right"
#define cblas_sgemm ungated_sgemm
#include "cblas.c"
#undef cblas_sgemm

static void wait_at_gate(const char* gate) {
  FILE* reached = fopen(getenv("TEST_GATE_REACHED"), "w");
  fprintf(reached, "%s\n", getenv("SLURM_ARRAY_TASK_ID"));
  fclose(reached);
  while (access(gate, F_OK) == 0) {
    usleep(20000);
  }
}

void cblas_sgemm(int layout, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float* a, int a_stride, const float* b, int b_stride, float beta, float* c,
                 int c_stride) {
  const char* gate = getenv("TEST_GATE");
  if (gate != NULL && access(gate, F_OK) == 0) {
    wait_at_gate(gate);
  }
  ungated_sgemm(layout, a_form, b_form, m, n, k, alpha, a, a_stride, b, b_stride, beta, c,
                c_stride);
}
