// A session in an outside engine. It keeps the engine's books: positions, and which saved sequence
// holds which prefix.
#pragma once

#include "harness/outside/engine.h"
#include "harness/scenarios/stage.h"

namespace lockstep {

class OutsideSession final : public Stage {
 public:
  /// `engine` outlives it. If it `lends`, finished sequences are saved to serve as prefixes.
  OutsideSession(Engine& engine, const SessionLimits& limits, bool watched, bool lends = false);

  /// For every evaluation from now on.
  void set_watch(Watch watch) { watch_ = std::move(watch); }
  const Evaluation& last() const { return last_; }

  /// An engine without a cache gets all tokens at once, and cuts them itself.
  int64_t batch() const override;
  void evaluate(std::span<const BatchToken> batch) override;
  std::span<const float> logits(int64_t output) const override;

  int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt) override;
  void truncate(int32_t sequence, int64_t length) override;
  void save(int32_t sequence) override;
  void restore(int32_t sequence) override;
  void shift(int32_t sequence, int64_t keep, int64_t discard) override;
  void clear(int32_t sequence) override;

 private:
  struct Content {
    std::vector<Token> tokens;
    int64_t unshifted = INT64_MAX;  ///< Only so many can be a prefix.

    int64_t shared_with(std::span<const Token> prompt) const;
  };

  void save_as(int32_t sequence, const std::string& name);
  void restore_from(int32_t sequence, const std::string& name);

  Engine& engine_;
  SessionLimits limits_;
  bool lends_;
  Watch watch_;
  std::vector<Content> sequences_;
  std::map<std::string, Content> saved_;
  Evaluation last_;
  std::vector<float> logits_;
};

}  // namespace lockstep
