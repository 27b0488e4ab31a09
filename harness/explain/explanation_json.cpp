#include "harness/explain/explanation_json.h"

#include "harness/explain/wording.h"
#include "harness/results/json.h"
#include "harness/trace/trace.h"

namespace lockstep {
namespace {

constexpr int kFormat = 1;
constexpr Both<const char*> kKeys = {"a", "b"};

template <typename Value>
RawJson or_null(bool present, const Value& value) {
  return {present ? to_json(value) : "null"};
}

/// Adds "a" and "b", each as `convert` makes it.
template <typename Value, typename Convert = std::identity>
JsonObject with_both(JsonObject object, const Both<Value>& both, const Convert& convert = {}) {
  for (const size_t side : kSides) {
    object.add(kKeys[side], convert(both[side]));
  }
  return object;
}

/// One to a line.
template <typename Element, typename Convert>
RawJson list_of(const std::vector<Element>& elements, const Convert& convert, size_t indent = 2) {
  std::vector<JsonObject> objects;
  objects.reserve(elements.size());
  for (const Element& element : elements) {
    objects.push_back(convert(element));
  }
  return {json_list(objects, indent)};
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

JsonObject side_json(const SideReport& side) {
  JsonObject object;
  object.add("setup", side.setup.to_string()).add("promise", side.exact ? "exact" : "bounded");
  object.add("facts", side.facts).add("runs", side.whole.runs).add("odd_runs", side.whole.odd);
  object.add("node_runs", side.node.runs).add("odd_node_runs", side.node.odd);
  return object.add("tracing_changes_it", side.tracing_changes_it).add("seconds", side.seconds);
}

JsonObject location_json(const Location& location) {
  JsonObject object;
  object.add("node", location.node).add("op", location.op);
  object.add("layer", or_null(location.layer != kNoLayer, location.layer));
  object.add("sequence", or_null(location.sequence != TraceRow::kAll, location.sequence));
  return object.add("position", or_null(location.position != TraceRow::kAll, location.position));
}

JsonObject node_json(const NodeReport& node) {
  return location_json(node.location)
      .add("inputs", node.inputs)
      .add("output", node.output)
      .add("batches", with_both({}, node.batches))
      .add("kernels", with_both({}, node.kernels));
}

JsonObject axis_json(const AxisReport& axis) {
  JsonObject object = with_both(JsonObject().add("axis", axis.axis), axis.values);
  object.add("matters", axis.matters);
  if (axis.boundary) {
    object.add("boundary", std::vector(axis.boundary->begin(), axis.boundary->end()));
  }
  return object;
}

JsonObject source_json(const SourceGroup& group) {
  JsonObject object;
  object.add("name", group.name()).add("role", group.role).add("op", group.op);
  object.add("stage", group.stage).add("layers", group.layers).add("nodes", group.nodes);
  object.add("kind", name_of(group.kind)).add("relative", group.relative);
  return object.add("kernels", with_both({}, group.kernels))
      .add("errors", with_both({}, group.errors));
}

JsonObject growth_json(const GrowthPoint& point) {
  JsonObject object;
  object.add("node", point.node).add("layer", or_null(point.layer != kNoLayer, point.layer));
  object.add("layer_output", point.layer_output);
  return object.add("relative", point.relative).add("own", point.own);
}

JsonObject range_json(const RangeReport& range) {
  JsonObject object;
  object.add("largest", range.largest).add("node", range.node);
  object.add("f16_headroom", range.f16_headroom());
  if (range.first_non_finite) {
    object.add(
        "first_non_finite",
        location_json(*range.first_non_finite).add("sides", side_list(range.non_finite_sides)));
  }
  return object;
}

JsonObject routes_json(const RoutesReport& routes) {
  JsonObject object;
  object.add("count", routes.count).add("changed", routes.changed);
  if (routes.first) {
    const auto choice_json = [](const RouteChoice& choice) {
      return JsonObject().add("experts", choice.experts).add("margin", choice.margin);
    };
    object.add("first", with_both(location_json(routes.first->location), routes.first->choices,
                                  choice_json));
  }
  return object;
}

JsonObject flip_json(const Flip& flip) {
  JsonObject object;
  object.add("sequence", flip.sequence).add("position", flip.position);
  return with_both(object, flip.choices, [](const Flip::Choice& choice) {
    return JsonObject()
        .add("token", choice.token)
        .add("text", choice.text)
        .add("margin", choice.margin);
  });
}

JsonObject logits_json(const LogitsReport& logits) {
  JsonObject object;
  object.add("rows", logits.rows)
      .add("non_finite_rows", logits.non_finite_rows)
      .add("relative", logits.relative);
  object.add("kl_mean", logits.kl_mean).add("kl_max", logits.kl_max);
  return object.add("flips", list_of(logits.flips, flip_json));
}

JsonObject orders_json(const Orders& orders) {
  JsonObject object;
  object.add("node", orders.node).add("stage", orders.stage);
  return with_both(object, orders.sides, [](const SumOrder& order) {
    JsonObject side;
    side.add("words", order.words).add("known", order.known).add("confirmed", order.confirmed);
    return side.add("terms", order.tree.terms).add("additions", order.tree.additions);
  });
}

JsonObject switch_json(const SwitchReport& culprit) {
  JsonObject object;
  object.add("axis", culprit.axis)
      .add("value", culprit.value)
      .add("side", culprit.side == 0 ? "a" : "b");
  return object.add("setup", culprit.setup.to_string()).add("runs", culprit.runs);
}

JsonObject trial_json(const CureTrial& trial) {
  JsonObject object;
  object.add("place", trial.place()).add("nodes", trial.nodes).add("works", trial.works);
  object.add("kl_mean", trial.kl_mean);
  return with_both(object, trial.sides, [&](const CureTrial::Cost& cost) {
    JsonObject side;
    side.add("setup", cost.setup.to_string());
    if (trial.works) {
      side.add("seconds_before", cost.seconds_before).add("seconds_after", cost.seconds_after);
      side.add("error_before", cost.error_before).add("error_after", cost.error_after);
    }
    return side;
  });
}

JsonObject reproducer_json(const Reproducer& reproducer) {
  JsonObject object;
  object.add("files", reproducer.files).add("command", reproducer.command);
  return object.add("shows", reproducer.shows).add("holds_weights", reproducer.holds_weights);
}

JsonObject outside_json(const OutsideReport& report) {
  const auto tallies_json = [](const std::vector<PrecisionTally>& tallies) {
    std::vector<JsonObject> objects;
    for (const PrecisionTally& tally : tallies) {
      JsonObject& object = objects.emplace_back();
      object.add("op", tally.op).add("class", or_null(!tally.precision.empty(), tally.precision));
      object.add("why_not", or_null(!tally.why_not.empty(), tally.why_not))
          .add("nodes", tally.nodes);
    }
    return objects;
  };
  const auto class_json = [](const std::string& name) { return or_null(!name.empty(), name); };
  JsonObject object;
  object.add("lined_up", report.lined_up).add("tracing_hides", report.tracing_hides);
  object.add("first", with_both({}, report.first_precisions, class_json));
  return object.add("classes", with_both({}, report.precisions, tallies_json))
      .add("switches", report.switches);
}

JsonObject finding_json(const Finding& finding) {
  return JsonObject().add("label", finding.label).add("lines", finding.lines);
}

}  // namespace

std::string explanation_json(const Explanation& explanation) {
  JsonObject document;
  const auto add_if = [&](const char* key, const auto& part, const auto& convert) {
    if (part) {
      document.add(key, convert(*part));
    }
  };
  document.add("format", kFormat).add("command", "explain");
  document.add("verdict", name_of(explanation.verdict)).add("passed", explanation.passed());
  document.add("headline", headline(explanation));
  document.add("findings", list_of(findings(explanation), finding_json));
  document.add("environment", describe_machine());
  document.add("subject",
               JsonObject().add("name", explanation.subject).add("tokens", explanation.tokens));
  document = with_both(document, explanation.sides, side_json);
  document.add("first", RawJson{explanation.first ? node_json(*explanation.first).text() : "null"});
  add_if("scenario", explanation.scenario, [](const ScenarioReport& scenario) {
    return JsonObject().add("kind", scenario.kind).add("event", scenario.event);
  });
  add_if("fault", explanation.fault, [](const FaultReport& fault) {
    return node_json(fault.node)
        .add("sides", side_list(fault.sides))
        .add("complaint", fault.complaint);
  });
  document.add("axes", list_of(explanation.axes, axis_json));
  document.add("sources", list_of(explanation.sources, source_json));
  document.add("inheritors", explanation.inheritors).add("judged_share", explanation.judged_share);
  if (explanation.errors) {
    const std::optional<size_t> nearer = explanation.nearer();
    document.add("nearer", nearer ? kKeys[*nearer] : "neither");
  }
  const std::optional<CureTrial>& trial = explanation.trial;
  const std::optional<SwitchReport>& culprit = explanation.culprit;
  const std::string switched = culprit ? culprit->setup.to_string() : "";
  const std::string cure = trial && trial->works ? trial->sides[1].setup.to_string() : switched;
  document.add("cure", or_null(!cure.empty(), cure));
  add_if("outside", explanation.outside, outside_json);
  add_if("switch", culprit, switch_json);
  add_if("trial", trial, trial_json);
  add_if("reproducer", explanation.reproducer, reproducer_json);
  add_if("range", explanation.range, range_json);
  add_if("routes", explanation.routes, routes_json);
  add_if("logits", explanation.logits, logits_json);
  add_if("orders", explanation.orders, orders_json);
  return document.add("growth", list_of(explanation.growth, growth_json)).text(0) + '\n';
}

}  // namespace lockstep
