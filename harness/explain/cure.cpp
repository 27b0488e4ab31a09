#include "harness/explain/cure.h"

#include <algorithm>
#include <cmath>

#include "harness/explain/effect.h"
#include "harness/explain/place_rule.h"

namespace lockstep {
namespace {

class Cure {
 public:
  Cure(Inquiry& inquiry, const Both<Side>& sides, const Survey& survey)
      : inquiry_(inquiry), nodes_(inquiry.subject.nodes()), sides_(sides), survey_(survey) {
    for (const NodeFinding& finding : survey.nodes) {
      moved_.push_back(finding.source || finding.is_faulty());
    }
  }

  /// Without a `backend`, each side takes the exact sibling of the one that it has.
  std::optional<CureTrial> attempt(const std::optional<std::string>& backend) {
    // With the sources moved, later nodes see other inputs, and one that agreed by luck may not.
    constexpr int kMostRounds = 6;
    CureTrial trial;
    for (int round = 0; round < kMostRounds; ++round) {
      for (const size_t side : kSides) {
        trial.rules[side] = rules_for(sides_[side], backend);
        cured_[side] = with_rules(sides_[side], trial.rules[side]);
      }
      if (trial.place().empty()) {
        return std::nullopt;
      }
      const auto is_last = [&](const Node& node) { return &node == &nodes_.back(); };
      trace_ = inquiry_.subject.run(cured_[1], {.keep = is_last}).trace;
      const auto agrees = [&](const Trace& trace) { return !first_difference(trace_, trace); };
      const std::optional<Spot> left =
          first_difference(trace_, inquiry_.subject.run(cured_[0], {.proceed = agrees}).trace);
      trial.nodes = std::ranges::count(moved_, true);
      trial.works = !left && !still_faulty();
      if (trial.works || !move_more(left ? left->node : next_suspect())) {
        break;
      }
    }
    for (const size_t side : kSides) {
      trial.sides[side] = {cured_[side].setup, !trial.rules[side].empty()};
    }
    return trial;
  }

  /// Of the last attempt.
  void add_costs(CureTrial& trial, const Both<double>& seconds) {
    for (const size_t side : kSides) {
      CureTrial::Cost& cost = trial.sides[side];
      cost.seconds_before = seconds[side];
      cost.seconds_after = cost.changed ? time_of(cured_[side]) : seconds[side];
      const Accuracy before = accuracy_of(sides_[side]);
      const Accuracy after = cost.changed ? accuracy_of(cured_[side]) : before;
      cost.error_before = before.error;
      cost.error_after = after.error;
      trial.brings_int8 = trial.brings_int8 || (after.int8 && !before.int8);
    }
    const std::optional<Tensor>& logits = trace_.nodes.back().values;
    if (inquiry_.subject.ends_in_logits() && trial.sides[1].changed && logits &&
        survey_.outputs[1]) {
      trial.kl_mean = compare_logits(survey_.outputs[1]->values<float>(), logits->values<float>(),
                                     trace_.outputs, {}, inquiry_.pool)
                          .kl_mean;
    }
  }

 private:
  std::string rules_for(const Side& side, std::optional<std::string> backend) const {
    std::vector<bool> chosen(nodes_.size());
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const Backend& current = side.runtime->backend_for(nodes_[node]);
      if (moved_[node] && !backend && current.guarantee == Guarantee::kBounded) {
        backend = current.exact_sibling;
      }
    }
    for (size_t node = 0; backend && node < nodes_.size(); ++node) {
      chosen[node] = moved_[node] && side.runtime->backend_for(nodes_[node]).name != *backend;
    }
    return place_rules_for(nodes_, chosen, backend.value_or(""));
  }

  Side with_rules(const Side& side, const std::string& rules) const {
    if (rules.empty()) {
      return side;
    }
    // An earlier rule stays unless the new ones take all its nodes.
    const Placement added(rules);
    std::string place;
    for (const PlaceRule& rule : side.runtime->placement().rules()) {
      const bool overruled = std::ranges::all_of(nodes_, [&](const Node& node) {
        const auto takes_it = [&](const PlaceRule& later) { return later.matches(node); };
        return !rule.matches(node) || std::ranges::any_of(added.rules(), takes_it);
      });
      place += overruled ? "" : rule.text + "/";
    }
    return inquiry_.side(Setup(side.setup).set("place", place + rules));
  }

  /// Two sides that are both NaN agree, and are not cured.
  bool still_faulty() const {
    const std::optional<Tensor>& output = trace_.nodes.back().values;
    const auto is_nan = [](float value) { return std::isnan(value); };
    const bool spoiled = inquiry_.subject.is_model() && output &&
                         std::ranges::any_of(output->values<float>(), is_nan);
    return survey_.fault &&
           (spoiled || breaks_bound(survey_.fault->suspect, cured_[1], inquiry_.pool));
  }

  /// Where the sides agree and are still wrong: a node that a library still runs, or else the
  /// fault's.
  size_t next_suspect() const {
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const std::vector<Kernel>& kernels = cured_[1].runtime->backend_for(nodes_[node]).kernels;
      const auto kernel =
          std::ranges::find(kernels, trace_.nodes[node].kernel_at(0), &Kernel::name);
      if (!moved_[node] && kernel != kernels.end() && kernel->guarantee == Guarantee::kBounded) {
        return node;
      }
    }
    return survey_.fault ? survey_.fault->suspect.spot.node : 0;
  }

  /// Moves the nodes of this one's role. A NaN hides the nodes after it from the survey, so after a
  /// fault it is those of its op. Returns whether any is new.
  bool move_more(size_t index) {
    const Node& like = nodes_[index];
    const std::vector<bool> before = moved_;
    for (size_t node = 0; node < nodes_.size(); ++node) {
      const bool alike = survey_.fault ? nodes_[node].op.index() == like.op.index()
                                       : nodes_[node].role == like.role;
      moved_[node] = moved_[node] || alike;
    }
    return moved_ != before;
  }

  /// The fastest of a few plain runs, as for the sides themselves.
  double time_of(const Side& side) const {
    constexpr int kRuns = 5;
    constexpr double kSeconds = 1;
    double fastest = HUGE_VAL;
    double spent = 0;
    for (int run = 0; run < kRuns && spent < kSeconds; ++run) {
      const double seconds = inquiry_.subject.run(side, {.observe = false}).seconds;
      fastest = std::min(fastest, seconds);
      spent += seconds;
    }
    return fastest;
  }

  struct Accuracy {
    double error = 0;  ///< The RMS, over one source of each role, of that against float64.
    bool int8 = false;
  };

  Accuracy accuracy_of(const Side& side) const {
    Accuracy result;
    constexpr int64_t kBudget = int64_t{1} << 22;
    double squares = 0;
    for (const Suspect& example : survey_.examples) {
      const Replay alone = replay(example.site, side);
      const double error = Assessor(example.site, kBudget, {}, inquiry_.pool).error(alone.values);
      result.int8 = result.int8 || alone.downcast == Downcast::kInt8Activations;
      squares += error * error / static_cast<double>(survey_.examples.size());
    }
    result.error = std::sqrt(squares);
    return result;
  }

  Inquiry& inquiry_;
  const std::vector<Node>& nodes_;
  const Both<Side>& sides_;
  const Survey& survey_;
  std::vector<bool> moved_;
  Both<Side> cured_;
  Trace trace_;  ///< Of the cured side B.
};

bool is_exact_here(const Inquiry& inquiry, const std::string& backend) {
  try {
    const Side side = inquiry.side(Setup().set("backend", backend));
    return side.runtime->backends().at(backend).guarantee == Guarantee::kExact;
  } catch (const Unavailable&) {
    return false;
  }
}

}  // namespace

std::optional<CureTrial> try_cure(Inquiry& inquiry, const Both<Side>& sides, const Survey& survey,
                                  const Both<double>& seconds) {
  std::vector<std::optional<std::string>> backends = {std::nullopt};
  std::ranges::copy(inquiry.options.registry->names(), std::back_inserter(backends));
  std::optional<CureTrial> first;
  for (const std::optional<std::string>& backend : backends) {
    if (backend && !is_exact_here(inquiry, *backend)) {
      continue;
    }
    Cure cure(inquiry, sides, survey);
    std::optional<CureTrial> trial = cure.attempt(backend);
    if (trial && trial->works) {
      cure.add_costs(*trial, seconds);
      return trial;
    }
    first = first ? first : trial;
  }
  return first;
}

}  // namespace lockstep
