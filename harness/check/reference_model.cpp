#include "harness/check/reference_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "engine/models/forward.h"
#include "harness/ops/record.h"
#include "harness/support/process.h"

namespace lockstep {
namespace {

constexpr int64_t kMostDraws = 16;

/// Logits count from their mean, so log-probabilities are as good. An empty `truth` is all zeros.
Distance distance_of(std::span<const float> row, std::span<const float> truth, bool centres) {
  const auto error = [&](size_t i) { return double{row[i]} - (truth.empty() ? 0 : truth[i]); };
  double mean = 0;
  for (size_t i = 0; centres && i < row.size(); ++i) {
    mean += error(i);
  }
  mean /= static_cast<double>(std::max<size_t>(row.size(), 1));
  Distance distance;
  for (size_t i = 0; i < row.size(); ++i) {
    const double size = std::abs(error(i) - mean);
    distance.norm += size * size;
    if (size > distance.peak) {
      distance = {distance.norm, size, static_cast<int64_t>(i)};
    }
  }
  distance.norm = std::isnan(distance.norm) ? HUGE_VAL : std::sqrt(distance.norm);
  return distance;
}

Distance larger_of(const Distance& a, const Distance& b) {
  return {std::max(a.norm, b.norm), std::max(a.peak, b.peak)};
}

double log_of(double score) {
  return std::log(std::max(score, 1e-300));
}

/// The experts by falling score.
std::vector<int64_t> ranking(const oracle::Array& scores, int64_t token) {
  std::vector<int64_t> experts = index_range(0, scores.width());
  std::ranges::stable_sort(experts, std::greater<>(),
                           [&](int64_t expert) { return scores.row(token)[expert]; });
  return experts;
}

/// Leaves a router only these experts to choose, with their scores as they are.
void force(std::span<const int64_t> experts, int64_t token, oracle::Array& scores) {
  for (int64_t expert = 0; expert < scores.width(); ++expert) {
    if (std::ranges::count(experts, expert) == 0) {
      scores.values[token * scores.width() + expert] = -HUGE_VAL;
    }
  }
}

/// By token. Rounding moves the gap between two scores by so much about once in 10^8 times.
std::vector<double> tie_margins(const oracle::Array& truth, const oracle::Array& imitated) {
  constexpr double kDeviations = 8;
  std::vector<double> margins(truth.rows());
  for (int64_t token = 0; token < truth.rows(); ++token) {
    double squares = 0;
    for (int64_t expert = 0; expert < truth.width(); ++expert) {
      squares +=
          std::pow(log_of(imitated.row(token)[expert]) - log_of(truth.row(token)[expert]), 2);
    }
    margins[token] = kDeviations * std::sqrt(squares / static_cast<double>(truth.width()));
  }
  const double usual = quantile(margins, 0.5);
  for (double& margin : margins) {
    margin = std::max(margin, usual);
  }
  return margins;
}

/// A token with a near tie may differ by as much as other experts make, and only a run of such
/// tokens is evidence.
void forgive_single_rows(std::vector<RowRatio>& ratios, const Allowance& allowance) {
  const double most = std::max(2 * allowance.largest_flip, 0.5);
  std::vector<size_t> shown;
  std::vector<double> all;
  for (size_t row = 0; row < allowance.has_tie.size(); ++row) {
    if (ratios[row].ratio > 0) {
      shown.push_back(row);
      all.push_back(ratios[row].ratio);
    }
  }
  for (int64_t index = 0; index < std::ssize(shown); ++index) {
    if (RowRatio& row = ratios[shown[index]];
        allowance.has_tie[shown[index]] && row.relative < most) {
      row.ratio = std::min(row.ratio, sustained_level(all, index));
    }
  }
}

/// Whether more draws could still bring every ratio down to the usual, or under the limit.
bool is_in_doubt(const std::vector<RowRatio>& ratios, int64_t draws) {
  constexpr int64_t kFewestDraws = 4;
  const double worst = std::ranges::max(ratios, {}, &RowRatio::ratio).ratio;
  const int64_t over =
      std::ranges::count_if(ratios, [](const RowRatio& row) { return row.ratio > kRatioLimit; });
  const bool is_clear = worst > 8 * kRatioLimit || over > max64(8, std::ssize(ratios) / 8);
  return worst > kUsualRatio && std::isfinite(worst) &&
         draws < (is_clear || over == 0 ? kFewestDraws : kMostDraws);
}

}  // namespace

ReferenceModel::ReferenceModel(SharedModel& model, std::span<const BatchToken> tokens,
                               ThreadPool& pool)
    : model_(model.model()),
      tokens_(tokens.begin(), tokens.end()),
      script_(Script::of(tokens)),
      graph_(model, script_),
      pool_(pool),
      all_(index_range(0, std::ssize(tokens))) {
  std::ranges::copy_if(all_, std::back_inserter(outputs_),
                       [&](int64_t token) { return tokens[token].output; });
}

void ReferenceModel::carry(std::unique_ptr<ReferenceModel> earlier, std::vector<int64_t> rows) {
  earlier_ = std::move(earlier);
  carried_ = std::move(rows);
}

const std::vector<int64_t>& ReferenceModel::tokens_of(const Node& node) const {
  return graph().rows_of(node) == kOutputs ? outputs_ : all_;
}

int64_t ReferenceModel::width_of(const Node& node) const {
  Shape shape = graph().value(node.output).type.shape;
  shape[0] = 1;
  return shape.elements();
}

std::vector<float> ReferenceModel::run(const Section& section, std::span<const float> input,
                                       Hooks hooks) const {
  std::map<int, oracle::Array> earlier;  // By layer.
  if (earlier_ && section.from == nullptr) {
    const auto keep = [&](const Node& node, const oracle::Array& output) {
      if (node.role == kLayerOutputRole) {
        earlier[node.layer] = output;
      }
    };
    earlier_->run(section, {}, {.imitation = hooks.imitation, .observe = keep});
  }
  oracle::GraphRequest request = graph_.request();
  if (section.from != nullptr) {
    request.inputs[section.from->output].assign(input.begin(), input.end());
  }
  request.last = section.to->output;
  request.before = [&](const Node& node, std::vector<oracle::Array>& inputs) {
    if (hooks.imitation) {
      hooks.imitation->before(node, inputs);
    }
    if (hooks.before_route && record_of(node.op).route_row != nullptr) {
      hooks.before_route(node, inputs.front());
    }
  };
  request.observe = [&](const Node& node, oracle::Array& output) {
    heartbeat();
    if (hooks.imitation) {
      hooks.imitation->after(node, output);
    }
    for (size_t row = 0; node.role == kLayerOutputRole && !earlier.empty() && row < carried_.size();
         ++row) {
      std::copy_n(earlier.at(node.layer).row(carried_[row]), output.width(),
                  &output.values[row * output.width()]);
    }
    if (hooks.observe) {
      hooks.observe(node, output);
    }
  };
  const oracle::Array output = oracle::evaluate(graph(), std::move(request), pool_);
  return {output.values.begin(), output.values.end()};
}

SectionReference::SectionReference(const ReferenceModel& model, const Section& section,
                                   std::vector<float> input)
    : model_(model),
      section_(section),
      input_(std::move(input)),
      width_(model.width_of(*section.to)) {
  truth_ = model.run(section, input_,
                     {.before_route = [&](const Node& node, const oracle::Array& scores) {
                       scores_[&node] = scores;
                     }});
  const bool is_layer = section.to->role == kLayerOutputRole;
  for (const Distance& size :
       distances(rows_of(truth_), is_layer ? input_ : std::vector<float>{})) {
    sizes_.push_back(size.norm);
  }
}

bool SectionReference::is_one_layer() const {
  return section_.to->layer == (section_.from == nullptr ? 0 : section_.from->layer + 1);
}

Rows SectionReference::rows_of(const std::vector<float>& values) const {
  Rows rows(values.size() / width_);
  for (size_t row = 0; row < rows.size(); ++row) {
    rows[row] = std::span(values).subspan(row * width_, width_);
  }
  return rows;
}

/// A row that is not shown gets a negative norm.
std::vector<Distance> SectionReference::distances(const Rows& rows,
                                                  const std::vector<float>& truth) const {
  std::vector<Distance> all(rows.size(), {-1});
  const Rows expected = truth.empty() ? Rows(rows.size()) : rows_of(truth);
  model_.pool().for_each(std::ssize(rows), [&](int64_t row, int /*worker*/) {
    if (!rows[row].empty()) {
      all[row] = distance_of(rows[row], expected[row], section_.to->role == kLogitsRole);
    }
  });
  return all;
}

double SectionReference::relative_error(const Rows& rows) const {
  double error = 0;
  double size = 0;
  const Rows truth = rows_of(truth_);
  const bool centres = section_.to->role == kLogitsRole;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (!rows[row].empty()) {
      error = std::hypot(error, distance_of(rows[row], truth[row], centres).norm);
      size = std::hypot(size, distance_of(truth[row], {}, centres).norm);
    }
  }
  return error == 0 ? 0 : error / size;
}

/// The imitation takes the truth's experts, so that its distance is that of rounding alone.
void SectionReference::draw(const oracle::Rounding& rounding, Allowance& allowance) const {
  const bool is_first = allowance.draws == 0;
  const auto follow_truth = [&](const Node& node, oracle::Array& scores) {
    if (is_first) {
      allowance.ties[&node] = tie_margins(scores_.at(&node), scores);
    }
    for (int64_t token = 0; token < scores.rows(); ++token) {
      force(std::span<const int64_t>(ranking(scores_.at(&node), token))
                .first(std::get<Route>(node.op).chosen),
            token, scores);
    }
  };
  const std::vector<float> imitated =
      model_.run(section_, input_, {oracle::Imitation(rounding, allowance.draws++), follow_truth});
  const std::vector<Distance> found = distances(rows_of(imitated), truth_);
  allowance.rows.resize(found.size());
  for (size_t row = 0; row < found.size(); ++row) {
    allowance.rows[row] = larger_of(allowance.rows[row], found[row]);
  }
  if (is_first) {
    allowance.relative = relative_error(rows_of(imitated));
    allow_other_routes(allowance);
  }
  if (!allowance.with_ties.empty()) {
    const std::vector<float> free =
        model_.run(section_, input_, {oracle::Imitation(rounding, allowance.draws - 1)});
    // An engine whose every near tie goes the other way is still right, and has the usual ratio.
    allowance.median = std::max({allowance.median, median_share(distances(rows_of(free), truth_)),
                                 median_share(allowance.with_ties) / kUsualRatio});
  }
}

/// Among the rows that are shown. Zero if they are too few to say.
double SectionReference::median_share(const std::vector<Distance>& found) const {
  constexpr size_t kFewestRows = 16;
  std::vector<double> shares;
  for (size_t row = 0; row < found.size(); ++row) {
    if (found[row].norm >= 0) {
      shares.push_back(found[row].norm / sizes_[row]);
    }
  }
  return shares.size() < kFewestRows ? 0 : quantile(shares, 0.5);
}

/// Over several layers the choices are too many to try. So a row is also allowed what it moves by
/// if every near tie goes the other way, up to a share of its size. Other experts move the scores
/// of later layers and tokens, which makes further ties near, so this is done twice.
void SectionReference::allow_other_routes(Allowance& allowance) const {
  constexpr double kLargestShare = 1.0 / 6;
  const std::vector<int64_t> all = index_range(0, std::ssize(model_.tokens()));
  for (int round = 0; round < 2 && !is_one_layer(); ++round) {
    Scores scores;
    const std::vector<float> moved = with_other_routes(0, all, allowance, &scores);
    if (moved.empty()) {
      return;
    }
    allowance.relative =
        std::max(allowance.relative, std::min(relative_error(rows_of(moved)), kLargestShare));
    const std::vector<Distance> found = distances(rows_of(moved), truth_);
    allowance.with_ties.resize(found.size());
    for (size_t row = 0; row < found.size(); ++row) {
      const double share = std::min(1.0, kLargestShare * sizes_[row] / found[row].norm);
      allowance.with_ties[row] =
          larger_of(allowance.with_ties[row], {share * found[row].norm, share * found[row].peak});
      allowance.largest_flip = std::max(allowance.largest_flip, found[row].norm / sizes_[row]);
    }
    for (auto& [router, margins] : allowance.ties) {
      if (round == 0) {
        std::ranges::transform(margins, tie_margins(scores_.at(router), scores.at(router)),
                               margins.begin(), [](double a, double b) { return std::max(a, b); });
      }
    }
  }
  for (size_t row = 0; row < allowance.with_ties.size(); ++row) {
    allowance.has_tie.push_back(std::ranges::any_of(scores_, [&](const auto& router) {
      return !other_choices(*router.first, model_.tokens_of(*section_.to)[row], allowance).empty();
    }));
  }
}

/// Those that a near tie allows, the likeliest first.
SectionReference::Choices SectionReference::other_choices(const Node& router, int64_t token,
                                                          const Allowance& allowance) const {
  constexpr int64_t kMostEachWay = 3;
  const oracle::Array& scores = scores_.at(&router);
  const std::vector<int64_t> experts = ranking(scores, token);
  const int64_t chosen = std::get<Route>(router.op).chosen;
  const int64_t first = max64(chosen - kMostEachWay, 0);
  const int64_t count = min64(chosen + kMostEachWay, scores.width()) - first;
  std::multimap<double, std::vector<int64_t>> by_gap;
  // A set bit takes that one of the `count` experts at the boundary. The first mask is the truth's.
  for (uint32_t mask = 1U << (chosen - first); mask < 1U << count; ++mask) {
    const auto score = [&](int64_t bit) { return log_of(scores.row(token)[experts[first + bit]]); };
    if (std::popcount(mask) != chosen - first) {
      continue;
    }
    const double gap = score(std::countr_one(mask)) - score(std::bit_width(mask) - 1);
    if (gap < allowance.ties.at(&router)[token]) {
      std::vector<int64_t>& choice =
          by_gap.emplace(gap, std::vector(experts.begin(), experts.begin() + first))->second;
      for (uint32_t left = mask; left != 0; left &= left - 1) {
        choice.push_back(experts[first + std::countr_zero(left)]);
      }
    }
  }
  Choices choices;
  for (auto& [gap, choice] : by_gap) {
    choices.push_back(std::move(choice));
  }
  return choices;
}

std::vector<float> SectionReference::with_other_routes(size_t index,
                                                       std::span<const int64_t> tokens,
                                                       const Allowance& allowance,
                                                       Scores* seen) const {
  std::map<const Node*, std::map<int64_t, std::vector<int64_t>>> forced;
  for (const auto& [router, scores] : scores_) {
    for (const int64_t token : tokens) {
      if (const Choices choices = other_choices(*router, token, allowance);
          index < choices.size()) {
        forced[router][token] = choices[index];
      }
    }
  }
  const auto choose = [&](const Node& node, oracle::Array& scores) {
    if (seen != nullptr) {
      (*seen)[&node] = scores;
    }
    for (const auto& [token, experts] : forced[&node]) {
      force(experts, token, scores);
    }
  };
  return forced.empty() ? std::vector<float>{}
                        : model_.run(section_, input_, {.before_route = choose});
}

/// In one layer a token's experts concern that token alone, so each choice can be tried.
void SectionReference::try_other_routes(const Rows& rows, const Allowance& allowance,
                                        std::vector<Distance>& found) const {
  for (size_t index = 0; is_one_layer() && !scores_.empty(); ++index) {
    const std::vector<RowRatio> so_far = ratios(found, allowance, false);
    std::vector<int64_t> tokens = index_range(0, std::ssize(rows));
    std::erase_if(tokens, [&](int64_t token) { return so_far[token].ratio <= kUsualRatio; });
    const std::vector<float> other = with_other_routes(index, tokens, allowance);
    if (other.empty()) {
      return;
    }
    std::ranges::transform(
        found, distances(rows, other), found.begin(),
        [](const Distance& a, const Distance& b) { return a.norm <= b.norm ? a : b; });
  }
}

/// No row is allowed less than is usual for its size.
std::vector<RowRatio> SectionReference::ratios(const std::vector<Distance>& found,
                                               const Allowance& allowance, bool with_ties) const {
  constexpr double kTiny = 1e-300;
  // The largest of many errors varies more than their norm.
  constexpr double kPeakSlack = 1.5;
  std::vector<Distance> allowed = allowance.rows;
  for (size_t row = 0; with_ties && row < allowance.with_ties.size(); ++row) {
    allowed[row] = larger_of(allowed[row], allowance.with_ties[row]);
  }
  std::vector<double> shares;
  std::vector<double> peaks;
  for (size_t row = 0; row < found.size(); ++row) {
    shares.push_back(allowed[row].norm / (sizes_[row] + kTiny));
    peaks.push_back(allowed[row].peak / (allowed[row].norm + kTiny));
  }
  const double usual_share = quantile(shares, 0.5);
  const double usual_peak = quantile(peaks, 0.5);
  std::vector<RowRatio> all(found.size());
  for (size_t row = 0; row < found.size(); ++row) {
    const double norm = std::max(allowed[row].norm, usual_share * sizes_[row]) + kTiny;
    const double peak = kPeakSlack * std::max(allowed[row].peak, usual_peak * norm) + kTiny;
    if (const Distance& own = found[row]; own.norm >= 0) {
      const double ratio = std::max({own.norm / norm, own.peak / peak, kTiny});
      all[row] = {std::isnan(ratio) ? HUGE_VAL : ratio, own.norm / (sizes_[row] + kTiny),
                  own.column};
    }
  }
  if (with_ties) {
    forgive_single_rows(all, allowance);
  }
  // Under coarse rounding most tokens have some near tie, but few of those ties go the other way.
  const double median = with_ties && allowance.median > 0 ? median_share(found) : 0;
  for (RowRatio& row : all) {
    if (median > 0 && row.relative >= median) {
      row.ratio = std::max(row.ratio, median / allowance.median);
    }
  }
  return all;
}

std::vector<RowRatio> SectionReference::measure(const Rows& rows, const oracle::Rounding& rounding,
                                                Allowance& allowance, bool is_final) const {
  if (allowance.draws == 0) {
    draw(rounding, allowance);
  }
  std::vector<Distance> found = distances(rows, truth_);
  try_other_routes(rows, allowance, found);
  std::vector<RowRatio> all = ratios(found, allowance, is_final);
  while (is_final && is_in_doubt(all, allowance.draws)) {
    draw(rounding, allowance);
    all = ratios(found, allowance, is_final);
  }
  return all;
}

}  // namespace lockstep
