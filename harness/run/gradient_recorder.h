// Runs a gradient case's work, in the engine or in the oracle, and records what it comes to.
#pragma once

#include "harness/measure/comparison.h"
#include "harness/run/gradient_work.h"
#include "harness/run/node_judge.h"
#include "harness/run/trials.h"

namespace lockstep {

/// Gradients, or the weights after some steps. It has no padding, and no mark of the batches.
struct GradientRecording {
  /// For each layer, and last for what lies outside them.
  std::vector<std::vector<float>> parts;
  std::vector<float> token_losses;  ///< At the start.
  std::vector<double> losses;       ///< At the start, and after each step.
  KernelSet kernels;

  std::string digest() const;
  std::vector<std::string> layer_digests() const;
  int64_t not_finite() const;
  Comparison compare_with(const GradientRecording& reference, const std::string& against) const;
};

/// A `judge` is shown the evaluations again, a node at a time.
GradientRecording record_gradients(const GradientWork& work, Runtime& runtime, int64_t batch,
                                   NodeJudge* judge);

/// Takes the case's steps, and puts the weights in the place of a recording's gradients.
void record_descent(const Model& model, const GradientWork& work, const Backward& backward,
                    Runtime& runtime, GradientRecording& recording);

/// The float64 gradients, rounded to float32 at the very end.
GradientRecording record_true_gradients(const Model& model, const GradientWork& work,
                                        ThreadPool& pool);

/// Of the oracle's weight gradients, against finite differences of its loss.
double derivative_error(const Model& model, const GradientWork& work, math::Random random,
                        ThreadPool& pool);

}  // namespace lockstep
