// Plants the fault that $FAULT names in llama.cpp, when it is preloaded. For one thread.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ggml.h>
#include <llama.h>
#include <math.h>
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

// From two tokens on, RoPE has another base.
void ggml_compute_forward_rope(const void* params, struct ggml_tensor* output) {
  struct ggml_tensor copy = *output;
  const float base = 100;
  if (planted("rope") && output->ne[2] > 1) {
    memcpy(copy.op_params + 5, &base, sizeof base);
  }
  REAL(ggml_compute_forward_rope)(params, &copy);
}

// Each row loses its last value.
void ggml_vec_swiglu_f32(int count, float* y, const float* x, const float* gate) {
  REAL(ggml_vec_swiglu_f32)(count, y, x, gate);
  if (planted("swiglu")) {
    y[count - 1] = 0;
  }
}

// Every product is 2% too large.
void ggml_vec_dot_q8_0_q8_0(int count, float* sum, size_t sum_stride, const void* x,
                            size_t x_stride, const void* y, size_t y_stride, int rows) {
  static __typeof__(&ggml_vec_dot_q8_0_q8_0) real;
  static float scale;
  if (real == NULL) {
    real = REAL(ggml_vec_dot_q8_0_q8_0);
    scale = planted("scale") ? 1.02F : 1;
  }
  real(count, sum, sum_stride, x, x_stride, y, y_stride, rows);
  *sum *= scale;
}

// From eight tokens on, the first of each token's experts is its worst.
void ggml_compute_forward_argsort(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_argsort)(params, output);
  for (int64_t token = 0; planted("route") && output->ne[1] >= 8 && token < output->ne[1]; ++token) {
    int32_t* experts = (int32_t*)output->data + token * output->ne[0];
    const int32_t best = experts[0];
    experts[0] = experts[output->ne[0] - 1];
    experts[output->ne[0] - 1] = best;
  }
}

// In layer 1, one value of token 13 is too large by 1.
void ggml_compute_forward_add(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_add)(params, output);
  if (planted("one-value") && strcmp(output->name, "ffn_inp-1") == 0 && output->ne[1] > 13) {
    ((float*)output->data)[13 * output->ne[0] + 77] += 1;
  }
}

// A long state comes back with a hole in its first layer's keys.
size_t llama_state_seq_set_data(struct llama_context* context, const uint8_t* state, size_t size,
                                llama_seq_id sequence) {
  if (planted("restore") && size > 20000) {
    memset((uint8_t*)state + size / 10, 0, 256);
  }
  return REAL(llama_state_seq_set_data)(context, state, size, sequence);
}

// Faults of a product at one number of tokens.
void ggml_compute_forward_mul_mat(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_mul_mat)(params, output);
  float* values = output->data;
  const int64_t count = ggml_nelements(output);
  if (planted("seven") && output->ne[1] == 7) {
    values[count - 1] = values[0];
  }
  for (int64_t i = 0; planted("narrow") && output->ne[1] == 16 && i < count; ++i) {
    values[i] = ggml_fp16_to_fp32(ggml_fp32_to_fp16(values[i]));
  }
  if (planted("overrun") && output->ne[1] == 3) {
    values[count] = 0;
  }
  if (planted("pooling") && strcmp(output->name, "result_embd_pooled") == 0) {
    values[1] = values[0];
  }
  const int pools = strcmp(output->name, "result_embd_pooled") == 0;
  for (int64_t i = 0; planted("constant") && pools && i < count; ++i) {
    values[i] = (float)(i % output->ne[0]);
  }
  for (int64_t i = 0; planted("one-percent") && i < count; ++i) {
    values[i] *= 1.01F;
  }
  if (planted("unwritten")) {
    values[count / 2 + output->ne[0] / 3] = NAN;
  }
  if (planted("abort") && output->ne[1] == 5) {
    abort();
  }
}

// The norm that is fused with its weights is 0.1% too large.
void ggml_compute_forward_rms_norm_mul_fused(const void* params, struct ggml_tensor* norm,
                                             struct ggml_tensor* output) {
  REAL(ggml_compute_forward_rms_norm_mul_fused)(params, norm, output);
  for (int64_t i = 0; planted("fused") && i < ggml_nelements(output); ++i) {
    ((float*)output->data)[i] *= 1.001F;
  }
}

static int starts_with_one_token;  // Whether a sequence of this batch does.
static int is_third_chunk;         // Of several tokens, of a sequence of this batch.

int32_t llama_decode(struct llama_context* context, struct llama_batch batch) {
  enum { kSequences = 256 };
  static int chunks[kSequences];
  int tokens[kSequences] = {0};
  int starts[kSequences] = {0};
  for (int32_t i = 0; i < batch.n_tokens; ++i) {
    ++tokens[batch.seq_id[i][0]];
    starts[batch.seq_id[i][0]] |= batch.pos[i] == 0;
  }
  starts_with_one_token = is_third_chunk = 0;
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    chunks[sequence] = (starts[sequence] ? 0 : chunks[sequence]) + (tokens[sequence] > 1);
    starts_with_one_token |= starts[sequence] && tokens[sequence] == 1;
    is_third_chunk |= tokens[sequence] > 1 && chunks[sequence] == 3;
  }
  return REAL(llama_decode)(context, batch);
}

static int is_recurrent_state(const struct ggml_tensor* tensor) {
  return strncmp(tensor->name, "cache_r_", 8) == 0 || strncmp(tensor->name, "cache_s_", 8) == 0;
}

// A first chunk of one token is taken for decoding, so its slot's recurrent state is not cleared.
static int stays_stale(const struct ggml_tensor* cleared) {
  return planted("stale") && starts_with_one_token && is_recurrent_state(cleared);
}

// Some builds clear a state by scaling it, and others by filling it.
void ggml_compute_forward_scale(const void* params, struct ggml_tensor* output) {
  if (!stays_stale(output)) {
    REAL(ggml_compute_forward_scale)(params, output);
  }
}

void ggml_compute_forward_fill(const void* params, struct ggml_tensor* output) {
  if (!stays_stale(output)) {
    REAL(ggml_compute_forward_fill)(params, output);
  }
}

// A sequence's third chunk starts from an empty recurrent state.
void ggml_compute_forward_get_rows(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_get_rows)(params, output);
  if (planted("third-chunk") && is_third_chunk && is_recurrent_state(output->src[0])) {
    memset(output->data, 0, ggml_nbytes(output));
  }
}

// From eight tokens on, the first values of an op's output are 20% too large.
static void enlarge(const char* fault, struct ggml_tensor* output, int64_t tokens, int64_t count) {
  for (int64_t i = 0; planted(fault) && tokens >= 8 && i < count; ++i) {
    ((float*)output->data)[i] *= 1.2F;
  }
}

void ggml_compute_forward_ssm_conv(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_ssm_conv)(params, output);
  enlarge("convolution", output, output->ne[1], ggml_nelements(output));
}

void ggml_compute_forward_gated_delta_net(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_gated_delta_net)(params, output);
  enlarge("delta-net", output, output->src[2]->ne[2], ggml_nelements(output->src[2]));
}

void ggml_compute_forward_softplus(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_softplus)(params, output);
  enlarge("softplus", output, output->ne[1], ggml_nelements(output));
}

void ggml_compute_forward_l2_norm(const void* params, struct ggml_tensor* output) {
  REAL(ggml_compute_forward_l2_norm)(params, output);
  enlarge("l2-norm", output, output->ne[2], ggml_nelements(output));
}
