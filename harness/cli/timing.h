// As llama-bench: random tokens, logits for the last token of a prompt and for every generated one,
// and one run to warm up.
#pragma once

#include "engine/inference/session.h"

namespace lockstep {
class Engine;
}

namespace lockstep::cli {

struct Speed {
  double mean = 0;  ///< Tokens a second.
  double deviation = 0;
};

struct Load {
  const char* name;
  int64_t tokens;  ///< Of each sequence. The sequences take turns.
  int64_t batch;
  bool all_outputs = false;
  int64_t depth = 0;  ///< Tokens that each sequence holds before the clock starts.
  int64_t sequences = 1;
  bool traced = false;

  SessionLimits limits() const;
};

Speed measure(Model& model, Runtime& runtime, const Load& load, int64_t repetitions);

/// The engine times itself, so the protocol's own cost is left out.
Speed measure(Engine& engine, const Load& load, int64_t repetitions);

}  // namespace lockstep::cli
