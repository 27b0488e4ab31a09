// Judges an outside engine's nodes, each on its own inputs, by the finest precision class that
// fits.
#pragma once

#include "engine/base/thread_pool.h"
#include "engine/formats/model_source.h"
#include "harness/measure/judgement.h"
#include "harness/outside/evaluation.h"

namespace lockstep {

inline constexpr std::string_view kNoClassFits =
    "no class fits, but its error is within half a step of the coarsest";

struct Ruling {
  std::string node;
  std::string op;
  int layer = kNoLayer;
  /// Empty for a node that is broken, or that was not judged.
  std::string precision;
  /// Under that class. Of a broken node, under half a step of the coarsest.
  std::optional<Judgement> judgement;
  std::string why_not;              ///< If there is no judgement.
  double error = 0;                 ///< Relative, against float64.
  std::vector<std::string> inputs;  ///< Types.
  std::string output;

  bool broken() const { return judgement && !judgement->holds(); }
};

struct Bench {
  const TensorSources* weights = nullptr;
  ThreadPool* pool = nullptr;
  bool every_value = false;  ///< Else a sample of each matrix's rows.
};

/// A sample has the outputs that differ most from those in `other`, which may be null.
std::vector<Ruling> rule_on(const Operands& operands, const Bench& bench,
                            const Operands* other = nullptr);

/// For a run's notes, if no class fits some nodes.
std::optional<std::string> doubt_about(const std::vector<Ruling>& rulings,
                                       const std::string& family);

/// The first that is broken, or else the one that came nearest. Nothing if none was judged.
std::optional<Judgement> worst_of(const std::vector<Ruling>& rulings);

}  // namespace lockstep
