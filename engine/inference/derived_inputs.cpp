#include "engine/inference/derived_inputs.h"

#include <algorithm>

#include "engine/base/portable.h"

namespace lockstep {
namespace {

using Memory = std::function<int32_t*(ValueId)>;

void fill_window(const ModelInputs& inputs, const ModelInputs::Window& window, const Counts& counts,
                 const Memory& memory) {
  int32_t* cells = memory(window.cells);
  int32_t* table = memory(window.page_table);
  if (counts.window_pages == counts.pages) {
    std::copy_n(memory(inputs.cells), counts.tokens, cells);
    std::copy_n(memory(inputs.page_table), counts.pages, table);
    return;
  }
  const int64_t ring = counts.window_pages / counts.sequences;
  for (int64_t sequence = 0; sequence < counts.sequences; ++sequence) {
    for (int64_t block = 0; block < counts.blocks; ++block) {
      table[sequence * counts.blocks + block] =
          static_cast<int32_t>(sequence * ring + block % ring);
    }
  }
  const int32_t* sequences = memory(inputs.sequences);
  const int32_t* positions = memory(inputs.positions);
  for (int64_t row = 0; row < counts.tokens; ++row) {
    const int32_t page = table[sequences[row] * counts.blocks + positions[row] / kPageSize];
    cells[row] = static_cast<int32_t>(page * kPageSize + positions[row] % kPageSize);
  }
}

void fill_encoder(const ModelInputs& inputs, const ModelInputs::Whole& encoder,
                  const Counts& counts, const Memory& memory) {
  std::fill_n(memory(encoder.token_types), counts.tokens, 0);
  for (int64_t output = 0; output < counts.outputs; ++output) {
    const int32_t row = memory(inputs.output_rows)[output];
    const int32_t last = memory(inputs.positions)[row];
    memory(encoder.first_rows)[output] = row - last;
    std::fill_n(memory(encoder.last_positions) + row - last, last + 1, last);
  }
}

}  // namespace

int64_t ring_pages(int64_t window, int64_t batch) {
  return ceil_div(window + batch - 2, kPageSize) + 1;
}

void fill_derived_inputs(const ModelInputs& inputs, const Counts& counts, const Memory& memory) {
  if (inputs.window) {
    fill_window(inputs, *inputs.window, counts, memory);
  }
  for (int64_t output = 0; inputs.of_outputs && output < counts.outputs; ++output) {
    const int32_t row = memory(inputs.output_rows)[output];
    memory(inputs.of_outputs->positions)[output] = memory(inputs.positions)[row];
    memory(inputs.of_outputs->sequences)[output] = memory(inputs.sequences)[row];
  }
  if (inputs.encoder) {
    fill_encoder(inputs, *inputs.encoder, counts, memory);
  }
}

}  // namespace lockstep
