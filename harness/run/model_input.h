// What a model was asked, as results and goldens identify it.
#pragma once

#include "engine/models/model.h"
#include "harness/outside/shared_model.h"
#include "harness/run/cases/case.h"
#include "harness/run/results/result.h"

namespace lockstep {

/// `model` is that of `subject`.
ModelInput describe_input(const Case& subject, const Model& model, int64_t tokens,
                          const std::string& tokens_digest, ThreadPool& pool);

/// Of a model that our engine may refuse.
ModelInput describe_input(const Case& subject, SharedModel& model, int64_t tokens,
                          const std::string& tokens_digest, ThreadPool& pool);

/// `arrangement` stands for how the tokens are cut, ordered and scored.
std::string inputs_digest(const ModelInput& input, const std::string& arrangement);

}  // namespace lockstep
