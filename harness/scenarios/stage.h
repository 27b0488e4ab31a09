// What a script is played on: a session of ours, or one in an outside engine. The calls are those
// of a Session.
#pragma once

#include <span>

#include "engine/inference/session.h"

namespace lockstep {

class Stage {
 public:
  virtual ~Stage() = default;

  /// The most tokens in an evaluation.
  virtual int64_t batch() const = 0;
  virtual void evaluate(std::span<const BatchToken> batch) = 0;
  /// Of the last evaluation's outputs, of which there must be one. Rows follow each other.
  virtual std::span<const float> logits(int64_t output) const = 0;

  virtual int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt) = 0;
  virtual void truncate(int32_t sequence, int64_t length) = 0;
  virtual void save(int32_t sequence) = 0;
  /// What was saved last.
  virtual void restore(int32_t sequence) = 0;
  virtual void shift(int32_t sequence, int64_t keep, int64_t discard) = 0;
  virtual void clear(int32_t sequence) = 0;
};

class OwnStage final : public Stage {
 public:
  OwnStage(Model& model, Runtime& runtime, const SessionLimits& limits, const NodeFilter& kept)
      : session_(model, runtime, limits, kept) {}

  Session& session() { return session_; }

  int64_t batch() const override { return session_.limits().batch; }
  void evaluate(std::span<const BatchToken> batch) override { session_.evaluate(batch); }
  std::span<const float> logits(int64_t output) const override { return session_.logits(output); }

  int64_t reuse_prefix(int32_t sequence, std::span<const Token> prompt) override {
    return session_.reuse_prefix(sequence, prompt);
  }
  void truncate(int32_t sequence, int64_t length) override { session_.truncate(sequence, length); }
  void save(int32_t sequence) override { saved_ = session_.save(sequence); }
  void restore(int32_t sequence) override {
    if (saved_) {
      session_.restore(sequence, *saved_);
    }
  }
  void shift(int32_t sequence, int64_t keep, int64_t discard) override {
    session_.shift(sequence, keep, discard);
  }
  void clear(int32_t sequence) override { session_.clear(sequence); }

 private:
  Session session_;
  std::optional<SavedSequence> saved_;
};

}  // namespace lockstep
