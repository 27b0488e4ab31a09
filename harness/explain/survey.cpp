#include "harness/explain/survey.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "harness/explain/course.h"
#include "harness/explain/experts.h"
#include "harness/explain/problem_parts.h"
#include "harness/measure/difference.h"

namespace lockstep {
namespace {

class Surveyor {
 public:
  Surveyor(Inquiry& inquiry, const Both<Side>& sides, const Both<const Trace*>& traces)
      : inquiry_(inquiry),
        subject_(inquiry.subject),
        sides_(sides),
        courses_{Course(inquiry, sides[0], *traces[0]), Course(inquiry, sides[1], *traces[1])},
        first_(first_difference(*traces[0], *traces[1])) {
    constexpr int64_t kWholeBudget = int64_t{1} << 29;
    budget_ = inquiry.options.every_node || !subject_.is_model()
                  ? std::numeric_limits<int64_t>::max()
                  : kWholeBudget / std::ssize(subject_.nodes());
    result_.nodes.resize(subject_.nodes().size());
  }

  Survey run() && {
    const size_t count = result_.nodes.size();
    for (node_ = 0; node_ < count && !result_.lost_at; ++node_) {
      inquiry_.progress(0.3 + 0.5 * static_cast<double>(node_) / static_cast<double>(count),
                        "replaying " + subject_.nodes()[node_].name());
      visit();
    }
    result_.outputs = {courses_[0].values().back(), courses_[1].values().back()};
    result_.strays = {courses_[0].stray(), courses_[1].stray()};
    if (first_ && !result_.first) {
      result_.first = {*first_, 0, capture_site(inquiry_, sides_[0], first_->node)};
    }
    return std::move(result_);
  }

 private:
  NodeFinding& finding() { return result_.nodes[node_]; }

  /// The side whose inputs both get: a sound one, and else the slower, which then runs only once.
  size_t choose_base() const {
    const auto rank = [&](size_t side) {
      return std::tuple(!courses_[side].has_finite_inputs(node_), has_erred_[side],
                        sides_[side].batch());
    };
    return rank(1) < rank(0) ? 1 : 0;
  }

  void visit() {
    const size_t base = choose_base();
    const size_t other = 1 - base;
    const bool same_inputs = std::ranges::all_of(subject_.reads(node_), [&](size_t read) {
      return courses_[0].values()[read] == courses_[1].values()[read];
    });
    Both<Observation> seen;
    {
      const Site site = subject_.site(node_, courses_[base].values());
      seen[base] = observe(site, base);
      seen[other] = same_inputs ? observe(site, other) : Observation{replay(site, sides_[other])};
      if (is_lost()) {
        return;
      }
      examine(site, seen, courses_[base].has_finite_inputs(node_));
    }
    if (!same_inputs) {
      const Site site = subject_.site(node_, courses_[other].values());
      seen[other] = observe(site, other);
      if (is_lost()) {
        return;
      }
      // What a side makes of values that it has already spoiled is no news.
      if (courses_[other].has_finite_inputs(node_) && !has_erred_[other]) {
        const std::vector<Element> suspects =
            telling_differences(seen[base].values(), seen[other].values());
        Assessor assessor(site, budget_ / 4, suspects, inquiry_.pool);
        judge_side(site, assessor, seen[other], other);
      }
    }
    for (const size_t side : kSides) {
      has_erred_[side] = has_erred_[side] || finding().faulty[side];
    }
    settle({std::move(seen[0]).take(), std::move(seen[1]).take()});
  }

  bool is_lost() {
    if (courses_[0].adrift() || courses_[1].adrift()) {
      result_.lost_at = node_;
    }
    return result_.lost_at.has_value();
  }

  Observation observe(const Site& site, size_t side) {
    Observation seen = courses_[side].observe(site, node_);
    if (seen.first_unfaithful_row && !result_.unfaithful[side]) {
      result_.unfaithful[side] = {{node_, *seen.first_unfaithful_row}, 0, site};
    }
    return seen;
  }

  /// `seen` are the two sides on identical inputs.
  void examine(const Site& site, const Both<Observation>& seen, bool judged) {
    const std::vector<Element> differences =
        telling_differences(seen[0].values(), seen[1].values());
    const Element first = differences.empty() ? Element{} : differences.front();
    if (first_ && node_ < first_->node && !differences.empty()) {
      first_ = Spot{node_, first.row};  // Fusion kept it out of a trace.
    }
    const bool is_first = first_ && first_->node == node_;
    if (is_first) {
      result_.first = {*first_, first.column, site};
    }
    for (const size_t side : kSides) {
      finding().kernels[side] = seen[side].alone.node.kernel_at(first.row);
      finding().downcasts[side] = seen[side].alone.downcast;
    }
    result_.values += site.rows() * site.width();
    if (!judged) {
      return;  // Nothing is promised of what follows a NaN.
    }
    Assessor assessor(site, is_first ? max64(budget_, kCloseLook) : budget_, differences,
                      inquiry_.pool);
    result_.judged_values += assessor.sample_size();
    for (const size_t side : kSides) {
      judge_side(site, assessor, seen[side], side);
    }
    if ((!differences.empty() || finding().is_faulty()) &&
        roles_.insert(site.problem.role).second) {
      result_.examples.push_back({{node_, first.row}, first.column, site});
    }
    if (differences.empty()) {
      return;
    }
    finding().source = true;
    finding().own = difference_of(seen[0].values(), seen[1].values()).relative;
    finding().errors = {assessor.error(seen[0].values()), assessor.error(seen[1].values())};
    if (site.is<Attention>() && !finding().is_faulty()) {
      finding().stages = differing_stages(site, sides_, first.row);
    }
  }

  void judge_side(const Site& site, Assessor& assessor, const Observation& seen, size_t side) {
    const Assessment alone = assessor.assess(seen.alone);
    const std::optional<Breach> in_run =
        seen.in_run ? assessor.assess(*seen.in_run, seen.alone.downcast).breach : std::nullopt;
    if (const std::optional<Breach>& breach = in_run ? in_run : alone.breach) {
      convict(site, *breach, side);
      return;
    }
    // A loss of precision can hide under the worst-case bound, but not on random inputs.
    double& cleared = cleared_[{site.problem.role, side}];
    if (!site.random_inputs && alone.rms > std::max(1.0, 1.25 * cleared)) {
      const Site random{randomised(site.problem), site.layout, true, site.stretches};
      Assessor on_random(random, budget_, {}, inquiry_.pool);
      if (const std::optional<Breach> breach =
              on_random.assess(replay(random, sides_[side])).breach) {
        convict(random, *breach, side);
      } else {
        cleared = alone.rms;
      }
    }
  }

  void convict(const Site& site, const Breach& breach, size_t side) {
    finding().faulty[side] = true;
    if (!result_.fault) {
      result_.fault = {{{node_, breach.row}, breach.column, site}, breach};
    }
  }

  /// Null unless the current node is one.
  const Route* route() const { return std::get_if<Route>(&subject_.nodes()[node_].op); }

  Difference difference_of(const Tensor& a, const Tensor& b) const {
    Difference difference = compare(b.values<float>(), a.values<float>());
    if (const Route* op = route()) {
      difference.relative = compare<float>(route_weights(*op, b), route_weights(*op, a)).relative;
    }
    return difference;
  }

  /// While the courses still hold the scores.
  void compare_routes(const Route& op, const Both<Tensor>& outputs) {
    const std::vector<int64_t> rows = changed_routes(op, outputs);
    result_.routes += outputs[0].shape()[0];
    result_.changed_routes += std::ssize(rows);
    if (rows.empty() || result_.first_changed_route) {
      return;
    }
    const auto choice = [&](size_t side) {
      const Tensor& scores = *courses_[side].values()[subject_.reads(node_).front()];
      return route_choice(op, outputs[side], scores, rows.front());
    };
    result_.first_changed_route = {{node_, rows.front()}, {choice(0), choice(1)}};
  }

  /// Takes in each side's own output. Equal outputs are held once.
  void settle(Both<Tensor> outputs) {
    if (const Route* op = route(); op != nullptr && subject_.is_model()) {
      compare_routes(*op, outputs);
    }
    if (outputs[0].bytes() != outputs[1].bytes()) {
      const Difference difference = difference_of(outputs[0], outputs[1]);
      finding().differs = difference.differing > 0;
      finding().relative = difference.relative;
    }
    const auto a = std::make_shared<const Tensor>(std::move(outputs[0]));
    const auto b = finding().differs ? std::make_shared<const Tensor>(std::move(outputs[1])) : a;
    const Both<Extent> extents = {courses_[0].advance(node_, a), courses_[1].advance(node_, b)};
    for (const size_t side : kSides) {
      if (extents[side].largest > result_.largest) {
        result_.largest = extents[side].largest;
        result_.largest_node = node_;
      }
      const std::optional<int64_t> row = extents[side].first_non_finite_row;
      if (row && !result_.non_finite) {
        result_.non_finite = {{node_, *row},
                              {extents[0].first_non_finite_row.has_value(),
                               extents[1].first_non_finite_row.has_value()}};
      }
    }
  }

  Inquiry& inquiry_;
  Subject& subject_;
  const Both<Side>& sides_;
  Both<Course> courses_;
  std::optional<Spot> first_;
  int64_t budget_ = 0;
  size_t node_ = 0;
  Both<bool> has_erred_{};
  std::set<std::string> roles_;  ///< Of the sources so far.
  /// By role and side, the highest RMS score that random inputs have shown to be harmless.
  std::map<std::pair<std::string, size_t>, double> cleared_;
  Survey result_;
};

}  // namespace

Survey survey(Inquiry& inquiry, const Both<Side>& sides, const Both<const Trace*>& traces) {
  return Surveyor(inquiry, sides, traces).run();
}

bool breaks_bound(const Suspect& suspect, const Side& side, ThreadPool& pool) {
  Assessor assessor(suspect.site, kCloseLook, {{suspect.spot.row, 0, suspect.column}}, pool);
  return assessor.assess(replay(suspect.site, side)).breach.has_value();
}

Site capture_site(Inquiry& inquiry, const Side& side, size_t node) {
  const std::vector<Node>& nodes = inquiry.subject.nodes();
  const std::vector<size_t> reads = inquiry.subject.reads(node);
  const auto is_read = [&](const Node& other) {
    return std::ranges::count(reads, &other - nodes.data()) > 0;
  };
  const Trace trace = inquiry.subject.run(side, {.keep = is_read}).trace;
  NodeValues values(nodes.size());
  for (const size_t read : reads) {
    values[read] = std::make_shared<const Tensor>(trace.nodes[read].values.value_or(Tensor()));
  }
  return inquiry.subject.site(node, values);
}

}  // namespace lockstep
