// An explanation as files.
#include "engine/base/file.h"
#include "engine/base/strings.h"
#include "harness/explain/wording.h"
#include "harness/run/results/json.h"

namespace lockstep {
namespace {

constexpr int kFormat = 1;
constexpr Both<const char*> kKeys = {"a", "b"};

/// `object` with "a" and "b", each as `convert` makes it.
template <typename Value, typename Convert = std::identity>
Json with_both(Json object, const Both<Value>& both, const Convert& convert = {}) {
  for (const size_t side : kSides) {
    object[kKeys[side]] = convert(both[side]);
  }
  return object;
}

template <typename Element, typename Convert>
Json list_of(const std::vector<Element>& elements, const Convert& convert) {
  Json list = Json::array();
  std::transform(elements.begin(), elements.end(), std::back_inserter(list), convert);
  return list;
}

Json joined(Json first, const Json& second) {
  first.update(second);
  return first;
}

std::vector<std::string> side_list(const Both<bool>& sides) {
  std::vector<std::string> keys;
  for (const size_t side : kSides) {
    if (sides[side]) {
      keys.emplace_back(kKeys[side]);
    }
  }
  return keys;
}

Json side_json(const SideReport& side) {
  return {{"setup", side.setup.to_string()},
          {"promise", side.exact ? "exact" : "bounded"},
          {"facts", side.facts},
          {"runs", side.whole.runs},
          {"odd_runs", side.whole.odd},
          {"node_runs", side.node.runs},
          {"odd_node_runs", side.node.odd},
          {"tracing_changes_it", side.tracing_changes_it},
          {"seconds", side.seconds}};
}

Json location_json(const Location& location) {
  return {{"node", location.node},
          {"op", location.op},
          {"layer", or_null(location.layer != kNoLayer, location.layer)},
          {"sequence", or_null(location.sequence != TraceRow::kAll, location.sequence)},
          {"position", or_null(location.position != TraceRow::kAll, location.position)}};
}

Json node_json(const NodeReport& node) {
  return joined(location_json(node.location), {{"inputs", node.inputs},
                                               {"output", node.output},
                                               {"batches", with_both({}, node.batches)},
                                               {"kernels", with_both({}, node.kernels)}});
}

Json axis_json(const AxisReport& axis) {
  return joined(with_both({{"axis", axis.axis}}, axis.values),
                {{"matters", axis.matters}, {"boundary", axis.boundary}});
}

Json source_json(const SourceGroup& group) {
  return {{"name", group.name()},
          {"role", group.role},
          {"op", group.op},
          {"stage", group.stage},
          {"layers", group.layers},
          {"nodes", group.nodes},
          {"kind", name_of(group.kind)},
          {"relative", group.relative},
          {"kernels", with_both({}, group.kernels)},
          {"errors", with_both({}, group.errors)}};
}

Json growth_json(const GrowthPoint& point) {
  return {{"node", point.node},
          {"layer", or_null(point.layer != kNoLayer, point.layer)},
          {"layer_output", point.layer_output},
          {"relative", point.relative},
          {"own", point.own}};
}

Json range_json(const RangeReport& range) {
  Json object = {
      {"largest", range.largest}, {"node", range.node}, {"f16_headroom", range.f16_headroom()}};
  if (range.first_non_finite) {
    object["first_non_finite"] = joined(location_json(*range.first_non_finite),
                                        {{"sides", side_list(range.non_finite_sides)}});
  }
  return object;
}

Json routes_json(const RoutesReport& routes) {
  Json object = {{"count", routes.count}, {"changed", routes.changed}};
  if (routes.first) {
    const auto choice_json = [](const RouteChoice& choice) {
      return Json{{"experts", choice.experts}, {"margin", choice.margin}};
    };
    object["first"] =
        with_both(location_json(routes.first->location), routes.first->choices, choice_json);
  }
  return object;
}

Json flip_json(const TopTokenMismatch& flip) {
  const auto choice_json = [](const TopTokenMismatch::Choice& choice) {
    return Json{{"token", choice.token}, {"text", choice.text}, {"margin", choice.margin}};
  };
  return with_both({{"sequence", flip.row.sequence}, {"position", flip.row.position}}, flip.choices,
                   choice_json);
}

Json logits_json(const LogitsDifference& logits) {
  return {{"rows", logits.rows},         {"non_finite_rows", logits.non_finite_rows},
          {"relative", logits.relative}, {"kl_mean", logits.kl_mean()},
          {"kl_max", logits.kl_max},     {"flips", list_of(logits.flips, flip_json)}};
}

Json orders_json(const Orders& orders) {
  const auto order_json = [](const SumOrder& order) {
    return Json{{"words", order.words},
                {"known", order.known},
                {"confirmed", order.confirmed},
                {"terms", order.tree.terms},
                {"additions", order.tree.additions}};
  };
  return with_both({{"node", orders.node}, {"stage", orders.stage}}, orders.sides, order_json);
}

Json switch_json(const SwitchReport& report) {
  return {{"axis", report.switches.front().axis},
          {"value", report.switches.front().value},
          {"side", kKeys[report.side]},
          {"setup", report.setup.to_string()},
          {"runs", report.runs}};
}

Json trial_json(const Workaround& trial) {
  const Json object = {{"place", trial.place()},
                       {"nodes", trial.nodes},
                       {"works", trial.works},
                       {"worsening", trial.worsening()},
                       {"kl_mean", trial.kl_mean}};
  return with_both(object, trial.sides, [&](const Workaround::Cost& cost) {
    Json side = {{"setup", cost.setup.to_string()}};
    if (trial.works) {
      side.update({{"seconds_before", cost.seconds_before},
                   {"seconds_after", cost.seconds_after},
                   {"error_before", cost.error_before},
                   {"error_after", cost.error_after}});
    }
    return side;
  });
}

Json reproducer_json(const Reproducer& reproducer) {
  return {{"files", reproducer.files},
          {"command", reproducer.command},
          {"shows", reproducer.shows},
          {"holds_weights", reproducer.holds_weights}};
}

Json text_or_null(const std::string& text) {
  return or_null(!text.empty(), text);
}

Json precision_json(const std::optional<oracle::Precision>& precision) {
  return precision ? Json(name_of(*precision)) : Json();
}

Json tallies_json(const std::vector<PrecisionTally>& tallies) {
  return list_of(tallies, [](const PrecisionTally& tally) {
    return Json{{"op", tally.op},
                {"class", precision_json(tally.precision)},
                {"why_not", text_or_null(tally.why_not)},
                {"nodes", tally.nodes}};
  });
}

Json capture_json(const CaptureReport& report, const std::vector<std::string>& switches) {
  return {{"lined_up", report.different_engines},
          {"tracing_hides", report.tracing_hides},
          {"first", with_both({}, report.first_precisions, precision_json)},
          {"classes", with_both({}, report.precisions, tallies_json)},
          {"switches", switches}};
}

Json cause_json(const CauseReport& cause) {
  const std::vector<std::string> sides = side_list(cause.sides);
  return joined(
      location_json(cause.location),
      {{"side", sides.empty() ? Json() : Json(sides.size() == 1 ? sides.front() : "both")},
       {"relative", or_null(cause.relative > 0, cause.relative)}});
}

Json reference_json(const std::optional<ReferenceFindings>& findings) {
  return findings ? Json{{"precision", name_of(findings->rounding.coarsest())},
                         {"layers", findings->layers},
                         {"layer_ratio", findings->layer_ratio},
                         {"logits_ratio", findings->logits_ratio},
                         {"error", findings->error}}
                  : Json();
}

Json finding_json(const Finding& finding) {
  return {{"label", finding.label}, {"lines", finding.lines}};
}

}  // namespace

std::string explanation_json(const Explanation& explanation) {
  Json document = {{"format", kFormat},
                   {"command", "explain"},
                   {"verdict", name_of(explanation.verdict)},
                   {"passed", explanation.passed()},
                   {"headline", headline(explanation)},
                   {"findings", list_of(findings(explanation), finding_json)},
                   {"environment", describe_machine()},
                   {"subject", {{"name", explanation.subject}, {"tokens", explanation.tokens}}}};
  const auto add_if = [&](const char* key, const auto& part, const auto& convert) {
    if (part) {
      document[key] = convert(*part);
    }
  };
  document = with_both(document, explanation.sides, side_json);
  document["first"] = explanation.first ? node_json(*explanation.first) : Json();
  document["cause"] = explanation.cause ? cause_json(*explanation.cause) : Json();
  document["reference"] = with_both({}, explanation.reference, reference_json);
  add_if("scenario", explanation.scenario, [](const ScenarioReport& scenario) {
    return Json{{"kind", scenario.kind}, {"event", scenario.event.name()}};
  });
  add_if("fault", explanation.fault, [](const FaultReport& fault) {
    return joined(node_json(fault.node),
                  {{"sides", side_list(fault.sides)}, {"complaint", fault.message}});
  });
  document["axes"] = list_of(explanation.axes, axis_json);
  document["sources"] = list_of(explanation.sources, source_json);
  document["inheritors"] = explanation.propagated;
  document["judged_share"] = explanation.checked_share;
  if (explanation.errors) {
    const std::optional<size_t> nearer = explanation.nearer();
    document["nearer"] = nearer ? kKeys[*nearer] : "neither";
  }
  const std::optional<Workaround>& trial = explanation.workaround;
  const std::optional<SwitchReport>& cause_switch = explanation.cause_switch;
  const std::string switched = cause_switch ? cause_switch->setup.to_string() : "";
  document["cure"] =
      text_or_null(trial && trial->works ? trial->sides[1].setup.to_string() : switched);
  add_if("outside", explanation.captured, [&](const CaptureReport& report) {
    return capture_json(report, explanation.tried_switches);
  });
  add_if("switch", cause_switch, switch_json);
  if (!explanation.shared_batches.empty()) {
    document["shared_batches"] = explanation.shared_batches;
  }
  add_if("trial", trial, trial_json);
  add_if("reproducer", explanation.reproducer, reproducer_json);
  add_if("range", explanation.range, range_json);
  add_if("routes", explanation.routes, routes_json);
  if (explanation.logits && explanation.output == kEmbeddingsRole) {
    document["embeddings"] = {{"relative", explanation.logits->relative},
                              {"cosine", explanation.logits->cosine}};
  } else {
    add_if("logits", explanation.logits, logits_json);
  }
  add_if("orders", explanation.orders, orders_json);
  document["not_checked"] = explanation.not_checked;
  document["growth"] = list_of(explanation.growth, growth_json);
  return json_file(document, {"/findings", "/axes", "/sources", "/logits/flips", "/growth"});
}

void write_explanation(const Explanation& explanation, const std::filesystem::path& folder) {
  write_file(folder / "explanation.json", explanation_json(explanation));
  write_file(folder / "explanation.txt", explanation_text(explanation));
}

}  // namespace lockstep
