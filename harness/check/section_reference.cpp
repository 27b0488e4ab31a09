#include "harness/check/section_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/models/forward.h"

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
  const double worst = worst_of(ratios);
  const int64_t over =
      std::ranges::count_if(ratios, [](const RowRatio& row) { return row.ratio > kRatioLimit; });
  const bool is_clear = worst > 8 * kRatioLimit || over > max64(8, std::ssize(ratios) / 8);
  return worst > kUsualRatio && std::isfinite(worst) &&
         draws < (is_clear || over == 0 ? kFewestDraws : kMostDraws);
}

}  // namespace

SectionReference::SectionReference(const ReferenceModel& model, const Section& section,
                                   std::vector<float> input)
    : model_(model),
      section_(section),
      input_(std::move(input)),
      width_(model.width_of(*section.to)) {
  truth_ = model.run(section, input_,
                     {.before_route = [&](const Router& router, const oracle::Array& scores) {
                       scores_[router] = scores;
                     }});
  // A layer's size is that of what it adds to its input.
  const bool is_layer = section.to->role == kLayerOutputRole && section.from != nullptr &&
                        model.tokens_of(*section.from) == model.tokens_of(*section.to);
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
  const auto follow_truth = [&](const Router& router, oracle::Array& scores) {
    if (is_first) {
      allowance.ties[router] = tie_margins(router, scores_.at(router), scores);
    }
    for (int64_t token = 0; token < scores.rows(); ++token) {
      force(router, choice_of(router, scores_.at(router), token), token, scores);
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
  const auto all = [](int64_t /*token*/) { return true; };
  for (int round = 0; round < 2 && !is_one_layer(); ++round) {
    Scores scores;
    const std::vector<float> moved = with_other_routes(0, all, allowance.ties, &scores);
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
        std::ranges::transform(margins, tie_margins(router, scores_.at(router), scores.at(router)),
                               margins.begin(), [](double a, double b) { return std::max(a, b); });
      }
    }
  }
  for (size_t row = 0; row < allowance.with_ties.size(); ++row) {
    const auto origin = model_.origin_of(model_.tokens_of(*section_.to)[row]);
    allowance.has_tie.push_back(std::ranges::any_of(scores_, [&](const auto& entry) {
      return entry.first.context == origin.first &&
             !other_choices(entry.first, entry.second, origin.second, allowance.ties).empty();
    }));
  }
}

std::vector<float> SectionReference::with_routes(const Routes& routes, Scores* seen) const {
  const auto choose = [&](const Router& router, oracle::Array& scores) {
    if (seen != nullptr) {
      (*seen)[router] = scores;
    }
    for (int64_t token = 0; token < scores.rows(); ++token) {
      if (const auto experts = routes.find({router, token}); experts != routes.end()) {
        force(router, experts->second, token, scores);
      }
    }
  };
  return model_.run(section_, input_, {.before_route = choose});
}

std::vector<float> SectionReference::with_other_routes(
    size_t index, const std::function<bool(int64_t)>& may_change, const TieMargins& margins,
    Scores* seen) const {
  Routes routes;
  for (const auto& [router, scores] : scores_) {
    for (int64_t token = 0; token < scores.rows(); ++token) {
      if (const Choices choices =
              may_change(token) ? other_choices(router, scores, token, margins) : Choices{};
          index < choices.size()) {
        routes[{router, token}] = choices[index];
      }
    }
  }
  return routes.empty() ? std::vector<float>{} : with_routes(routes, seen);
}

/// In one layer a token's experts concern that token alone, so each choice can be tried.
void SectionReference::try_other_routes(const Rows& rows, const Allowance& allowance,
                                        std::vector<Distance>& found) const {
  for (size_t index = 0; is_one_layer() && !scores_.empty(); ++index) {
    const std::vector<RowRatio> so_far = ratios(found, allowance, false);
    const std::vector<float> other = with_other_routes(
        index, [&](int64_t token) { return so_far[token].ratio > kUsualRatio; }, allowance.ties);
    if (other.empty()) {
      return;
    }
    std::ranges::transform(
        found, distances(rows, other), found.begin(),
        [](const Distance& a, const Distance& b) { return a.norm <= b.norm ? a : b; });
  }
}

/// Over several layers, near ties that are few can still be tried one by one. Each choice that
/// brings float64 nearer to the engine is kept, until none does. Gives false if the ties are too
/// many. Otherwise `found` becomes the distances from the nearest run.
bool SectionReference::search_routes(const Rows& rows, const Allowance& allowance,
                                     std::vector<Distance>& found) const {
  constexpr size_t kMostChoices = 24;
  constexpr int kMostRounds = 6;
  const auto total = [&](const std::vector<Distance>& all) {
    double squares = 0;
    for (size_t row = 0; row < all.size(); ++row) {
      squares += all[row].norm > 0 ? std::pow(all[row].norm / sizes_[row], 2) : 0;
    }
    return squares;
  };
  Routes routes;
  Scores scores = scores_;
  std::vector<Distance> nearest = found;
  for (int round = 0; round < kMostRounds; ++round) {
    const std::vector<Routes::value_type> choices = choices_at_ties(scores, routes, allowance.ties);
    if (choices.size() > kMostChoices) {
      return false;
    }
    const double before = total(nearest);
    for (const auto& [place, experts] : choices) {
      Routes tried = routes;
      if (tried[place] = experts; experts.empty()) {
        tried.erase(place);
      }
      Scores seen;
      if (const std::vector<Distance> other = distances(rows, with_routes(tried, &seen));
          total(other) < total(nearest)) {
        std::tie(routes, scores, nearest) = std::tie(tried, seen, other);
      }
    }
    if (!(total(nearest) < before)) {
      found = nearest;
      return true;
    }
  }
  return false;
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
  const bool may_be_ties = is_final && !allowance.with_ties.empty() &&
                           worst_of(ratios(found, allowance, false)) > kUsualRatio;
  // Ties that could all be tried need no allowance.
  const bool with_ties = may_be_ties ? !search_routes(rows, allowance, found) : is_final;
  std::vector<RowRatio> all = ratios(found, allowance, with_ties);
  while (is_final && is_in_doubt(all, allowance.draws)) {
    draw(rounding, allowance);
    all = ratios(found, allowance, with_ties);
  }
  return all;
}

}  // namespace lockstep
