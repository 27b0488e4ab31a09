// When it is preloaded, llama.cpp seems to have a GPU. The placement that a model is loaded with
// goes to placement.txt, and the model stays on the CPU.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <llama.h>
#include <stdio.h>
#include <string.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

// Only the program is deceived, and not llama.cpp's own libraries.
enum ggml_backend_dev_type ggml_backend_dev_type(ggml_backend_dev_t device) {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  if (strncmp(basename(caller.dli_fname), "lib", 3) != 0) {
    return GGML_BACKEND_DEVICE_TYPE_GPU;
  }
  return REAL(ggml_backend_dev_type)(device);
}

struct llama_model* llama_model_load_from_file(const char* path, struct llama_model_params params) {
  const char* modes[] = {[LLAMA_SPLIT_MODE_NONE] = "none",
                         [LLAMA_SPLIT_MODE_LAYER] = "layer",
                         [LLAMA_SPLIT_MODE_ROW] = "row"};
  FILE* file = fopen("placement.txt", "w");
  fprintf(file, "%d layers, split by %s, main %d, shares %g/%g\n", params.n_gpu_layers,
          modes[params.split_mode], params.main_gpu, params.tensor_split[0], params.tensor_split[1]);
  fclose(file);
  return REAL(llama_model_load_from_file)(path, llama_model_default_params());
}
