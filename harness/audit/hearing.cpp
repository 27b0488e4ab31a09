#include "harness/audit/hearing.h"

#include <algorithm>
#include <functional>
#include <set>

#include "harness/measure/difference.h"
#include "harness/outside/cache_check.h"

namespace lockstep {
namespace {

const Ruling* find_ruling(const Examination& examined, const std::string& node) {
  const auto found = std::ranges::find(examined.rulings, node, &Ruling::node);
  return found == examined.rulings.end() ? nullptr : &*found;
}

/// "Qcur" of "Qcur-12:MUL_MAT", and "attn_q.weight" of "blk.3.attn_q.weight:MUL_MAT". A node
/// without a name goes by its op.
std::string role_of(const Ruling& ruling) {
  std::string role = ruling.node.substr(0, ruling.node.find(':'));
  const std::string suffix = fmt::format("-{}", ruling.layer);
  const std::string prefix = fmt::format("blk.{}.", ruling.layer);
  role.resize(role.size() - (role.ends_with(suffix) ? suffix.size() : 0));
  return role == "node" ? ruling.op : role.substr(role.starts_with(prefix) ? prefix.size() : 0);
}

/// Nothing unless the inputs are the same and the outputs are not.
std::optional<double> own_difference(const NodeOperands& one, const NodeOperands& other) {
  for (const auto& [name, part] : one.parts) {
    if (!other.parts.contains(name) || other.parts.at(name).shape() != part.shape() ||
        (other.parts.at(name).values == part.values) == (name == "y")) {
      return std::nullopt;
    }
  }
  const std::vector<double>& values = other.parts.at("y").values;
  return compare<double>(std::vector<float>(values.begin(), values.end()), one.parts.at("y").values)
      .relative;
}

/// A node counts once. On one token it may round nothing by chance, as attention does at position
/// 0.
std::vector<PrecisionTally> tally(const std::vector<Examination>& examined) {
  std::vector<Ruling> rulings = examined.back().rulings;
  for (Ruling& ruling : rulings) {
    const Ruling* other = find_ruling(examined.front(), ruling.node);
    if (other != nullptr && (ruling.precision == "f32" || other->precision.empty())) {
      ruling = *other;
    }
  }
  std::erase_if(rulings, std::mem_fn(&Ruling::broken));
  std::vector<PrecisionTally> tallies;
  for (const Ruling& ruling : rulings) {
    auto known = std::ranges::find_if(tallies, [&](const PrecisionTally& other) {
      return other.op == ruling.op && other.precision == ruling.precision &&
             other.why_not == ruling.why_not;
    });
    if (known == tallies.end()) {
      known = tallies.insert(known, {ruling.op, ruling.precision, ruling.why_not});
    }
    ++known->nodes;
  }
  return tallies;
}

std::set<std::string> classes_in(const std::vector<PrecisionTally>& tallies) {
  std::set<std::string> classes;
  for (const PrecisionTally& one : tallies) {
    if (!one.precision.empty()) {
      classes.insert(one.precision);
    }
  }
  return classes;
}

class Hearing {
 public:
  Hearing(const Contrast& plain, const Contrast::Node* first, Explanation& result)
      : plain_(plain),
        first_(first),
        result_(result),
        report_(result.outside.value_or(OutsideReport{})) {}

  void run(Performer& performer, const Both<Part>& parts) {
    for (const size_t side : kSides) {
      // The first difference comes first, and the token that drifted most last.
      if (first_ != nullptr && first_->first) {
        moments_[side].push_back((*first_->first)[side]);
      }
      moments_[side].push_back(plain_.furthest[side]);
      examined_[side] = performer.examine(
          parts[side], moments_[side], side == 0 ? std::span<const Examination>{} : examined_[0]);
      report_.precisions[side] = tally(examined_[side]);
    }
    if (first_ != nullptr) {
      describe_first();
      find_sources();
      result_.verdict = kind_of_difference();
    }
    for (size_t token = 0; token < moments_[0].size() && !result_.fault; ++token) {
      find_fault(token);
    }
    for (const size_t side : kSides) {
      if (const std::optional<Moment>& moment = plain_.not_finite[side]; moment && !result_.fault) {
        convict({"logits"}, *moment,
                {plain_.not_finite[0].has_value(), plain_.not_finite[1].has_value()},
                "the logits are not finite");
      }
    }
    result_.outside = report_;
  }

 private:
  /// With each side's operands, if it gave them.
  NodeReport node_report(const Location& location, size_t token) const {
    NodeReport node{location};
    for (const size_t side : kSides) {
      if (const Ruling* ruling = find_ruling(examined_[side][token], location.node)) {
        node.inputs = node.batch_inputs[side] = ruling->inputs;
        node.output = ruling->output;
      }
    }
    return node;
  }

  void note_event(const Moment& moment) {
    if (result_.scenario) {
      result_.scenario->event = moment.occasion.kind;
      result_.scenario->event_words = moment.occasion.words;
    }
  }

  void describe_first() {
    NodeReport& node = result_.first.emplace(node_report(first_->place, 0));
    node.kernels = first_->kernels;
    note_event(moments_[1].front());
    for (const size_t side : kSides) {
      const Ruling* ruling = find_ruling(examined_[side].front(), first_->place.node);
      report_.first_precisions[side] = ruling != nullptr ? ruling->precision : "";
      if (ruling != nullptr && !ruling->why_not.empty()) {
        report_.why_not = ruling->why_not;
      } else if (ruling == nullptr) {
        report_.why_not = examined_[side].front().rulings.empty()
                              ? "the engine shows no operands"
                              : "its op is not among those that are judged";
      }
    }
  }

  void find_sources() {
    const Both<const Examination*> token = {&examined_[0].front(), &examined_[1].front()};
    for (const NodeOperands& one : token[0]->operands) {
      const auto other = std::ranges::find(token[1]->operands, one.name, &NodeOperands::name);
      const std::optional<double> own =
          other == token[1]->operands.end() ? std::nullopt : own_difference(one, *other);
      if (!own) {
        continue;
      }
      const Both<const Ruling*> rulings = {find_ruling(*token[0], one.name),
                                           find_ruling(*token[1], one.name)};
      SourceGroup& group = result_.sources.emplace_back(SourceGroup{role_of(*rulings[0]), one.op});
      group.nodes = 1;
      group.relative = *own;
      group.layers.assign(one.layer == kNoLayer ? 0 : 1, one.layer);
      group.kernels = {rulings[0]->precision, rulings[1]->precision};
      group.errors = {rulings[0]->error, rulings[1]->error};
      if (rulings[0]->broken() || rulings[1]->broken()) {
        group.kind = Verdict::kBug;
      } else if (group.kernels[0].empty() || group.kernels[1].empty()) {
        group.kind = Verdict::kDifferent;
      } else if (group.kernels[0] != group.kernels[1]) {
        group.kind = Verdict::kPrecision;
      }
      if (one.name == first_->place.node && group.kind != Verdict::kDifferent) {
        result_.errors = group.errors;
        first_kind_ = group.kind;
      }
    }
  }

  /// Where the first node only inherits from one that the sides do not share, their classes as a
  /// whole decide.
  Verdict kind_of_difference() const {
    if (first_kind_) {
      return *first_kind_;
    }
    const Both<std::set<std::string>> classes = {classes_in(report_.precisions[0]),
                                                 classes_in(report_.precisions[1])};
    const bool judged = report_.lined_up ? !classes[0].empty() && !classes[1].empty()
                                         : report_.why_not.empty() && !report_.tracing_hides;
    if (!judged) {
      return Verdict::kDifferent;
    }
    return classes[0] == classes[1] ? Verdict::kRounding : Verdict::kPrecision;
  }

  void convict(Location location, const Moment& moment, const Both<bool>& sides,
               const std::string& complaint, size_t token = 0) {
    location.sequence = moment.token.request;
    location.position = moment.token.position;
    result_.verdict = Verdict::kBug;
    result_.fault = {node_report(location, token), sides, complaint};
    note_event(sides[0] ? Moment{} : moment);
  }

  void find_fault(size_t token) {
    const Moment& moment = moments_[1][token];
    for (const size_t side : {size_t{1}, size_t{0}}) {
      const std::vector<Ruling>& rulings = examined_[side][token].rulings;
      if (const auto broken = std::ranges::find_if(rulings, &Ruling::broken);
          broken != rulings.end()) {
        const Ruling* other = find_ruling(examined_[1 - side][token], broken->node);
        Both<bool> sides{};
        sides[side] = true;
        sides[1 - side] = other != nullptr && other->broken();
        Judgement judgement = broken->judgement.value_or(Judgement{});
        judgement.node.reset();
        convict({broken->node, broken->op, broken->layer}, moment, sides, judgement.complaint(),
                token);
        return;
      }
    }
    const std::optional<CacheComplaint> cache =
        result_.scenario && !report_.lined_up
            ? compare_caches(examined_[0][token].operands, examined_[1][token].operands)
            : std::nullopt;
    if (cache) {
      convict({cache->node, cache->op, 0}, moment, {false, true}, cache->words, token);
    }
  }

  const Contrast& plain_;
  const Contrast::Node* first_;
  Explanation& result_;
  OutsideReport report_;
  Both<std::vector<Moment>> moments_;
  Both<std::vector<Examination>> examined_;
  std::optional<Verdict> first_kind_;  ///< If the first node is a source that was judged.
};

}  // namespace

void hear(Performer& performer, const Both<Part>& parts, const Contrast& plain,
          const Contrast& traced, Explanation& result) {
  const Contrast::Node* first = traced.first() != nullptr ? traced.first() : plain.first();
  Hearing(plain, first, result).run(performer, parts);
}

}  // namespace lockstep
