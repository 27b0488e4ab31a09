// Plants the fault that $FAULT names in llama.cpp, when it is preloaded. For one thread.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ggml.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static int planted(const char* fault) {
  return getenv("FAULT") != NULL && strcmp(getenv("FAULT"), fault) == 0;
}

// The last block of 32 activations, 34 bytes, is lost.
void quantize_row_q8_0(const float* x, void* y, int64_t count) {
  REAL(quantize_row_q8_0)(x, y, count);
  if (planted("tail")) {
    memset((char*)y + (count / 32 - 1) * 34, 0, 34);
  }
}

// From eight tokens on, the second head gets the first's output.
void ggml_compute_forward_flash_attn_ext(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_flash_attn_ext)(params, output);
  for (int64_t token = 0; planted("heads") && output->ne[2] >= 8 && token < output->ne[2]; ++token) {
    char* heads = (char*)output->data + token * output->nb[2];
    memcpy(heads + output->nb[1], heads, output->nb[1]);
  }
}

// From eight tokens on, probabilities add up to 1.05.
void ggml_compute_forward_soft_max(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_soft_max)(params, output);
  for (int64_t i = 0; planted("softmax") && output->ne[1] >= 8 && i < ggml_nelements(output); ++i) {
    ((float*)output->data)[i] *= 1.05F;
  }
}

// A long state comes back with a hole in its first layer's keys.
size_t llama_state_seq_set_data(void* context, const uint8_t* state, size_t size, int32_t sequence) {
  if (planted("restore") && size > 20000) {
    memset((uint8_t*)state + size / 10, 0, 256);
  }
  return REAL(llama_state_seq_set_data)(context, state, size, sequence);
}
