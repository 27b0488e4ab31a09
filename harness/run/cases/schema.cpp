// Generates cases/schema.json from schema.json.in, the op records and the tables of names.
#include <algorithm>

#include "engine/backends/blas/core_types.h"
#include "engine/backends/cpu/isa.h"
#include "engine/base/strings.h"
#include "harness/run/cases/case_file.h"
#include "harness/setup/axes.h"
#include "harness/support/files.h"
#include "harness/support/json.h"

namespace lockstep {
namespace {

using Words = std::vector<std::string>;

std::map<std::string, Words> word_tables() {
  std::map<std::string, Words> tables = {{"$ops", op_names()},
                                         {"$patterns", pattern_names()},
                                         {"$layouts", layout_names()},
                                         {"$gradients", gradients_names()},
                                         {"$scenarios", scenario_names()},
                                         {"$weight_types", weight_type_parameter().words},
                                         {"$isas", cpu::isa_names()},
                                         {"$core_types", blas::core_type_names()}};
  std::ranges::sort(tables["$ops"]);
  tables["$isas"].emplace_back("all");
  tables["$core_types"].insert(tables["$core_types"].end(), {"default", "all"});
  for (const Axis& axis : axes()) {
    tables["$axes"].emplace_back(axis.name);
  }
  return tables;
}

Json definition(const std::string& name) {
  return {{"$ref", "#/$defs/" + name}};
}

Json parameter_rule(const Parameter& parameter) {
  const std::string fallback = parameter.normalise(parameter.fallback);
  Json rule;
  switch (parameter.kind) {
    case Parameter::Kind::kPositive:
      rule = definition("positives");
      break;
    case Parameter::Kind::kCount:
      rule = definition("counts");
      break;
    case Parameter::Kind::kReal:
      rule = definition("reals");
      break;
    case Parameter::Kind::kWord:
      rule["$oneOrMore"]["enum"] = parameter.words;
      break;
  }
  rule["default"] =
      parameter.kind == Parameter::Kind::kWord ? Json(fallback) : Json::parse(fallback);
  return rule;
}

Json op_rule(const OpRecord& record, const Json& descriptions) {
  Json parameters = Json::object();
  for (const Parameter& parameter : record.parameters) {
    Json& rule = parameters[parameter.name] = parameter_rule(parameter);
    for (const auto& [ops, texts] : descriptions.items()) {
      if (std::ranges::count(split(ops, ' '), record.op) > 0 && texts.contains(parameter.name)) {
        rule["description"] = texts[parameter.name];
      }
    }
  }
  Json rule;
  rule["if"]["properties"]["op"]["enum"] = Json::array({record.op});
  rule["then"]["properties"]["parameters"] = {{"additionalProperties", false},
                                              {"properties", parameters}};
  return rule;
}

/// What the axis's row implies.
Json axis_rule(const Axis& axis) {
  Json rule = {{"description", fmt::format("{}.", axis.help)}};
  if (axis.value_name == "on|off") {
    rule["$oneOrMore"] = definition("switch");
    rule["default"] = axis.normalise("on").empty() ? "on" : "off";
  } else {
    rule["$oneOrMore"] = axis.numeric ? Json{{"type", "integer"}} : definition("word");
  }
  return rule;
}

/// Ties each key that only some scenarios take to those scenarios.
void restrict_scenario_keys(Json& rule) {
  const Words names = scenario_names();
  const Json properties = rule["properties"];
  for (const auto& property : properties.items()) {
    Words takers;
    for (size_t kind = 0; kind < names.size(); ++kind) {
      if (usual_scenario(static_cast<Scenario::Kind>(kind)).takes(property.key())) {
        takers.push_back(names[kind]);
      }
    }
    if (takers != names) {
      rule["dependentSchemas"][property.key()]["properties"]["scenario"]["enum"] = takers;
    }
  }
}

void expand_shorthands(Json& rule, const std::map<std::string, Words>& tables) {
  for (Json& part : rule) {
    if (part.is_structured()) {
      expand_shorthands(part, tables);
    }
  }
  if (rule.contains("enum") && rule["enum"].is_string()) {
    rule["enum"] = tables.at(rule["enum"].get<std::string>());
  }
  if (rule.contains("$oneOrMore")) {
    const Json one = rule["$oneOrMore"];
    rule.erase("$oneOrMore");
    rule["anyOf"] = Json::array({one, {{"type", "array"}, {"minItems", 1}, {"items", one}}});
  }
}

}  // namespace

std::string case_schema() {
  Json schema = Json::parse(embedded_file("schema.json"), nullptr, /*allow_exceptions=*/true,
                            /*ignore_comments=*/true);
  const Json descriptions = schema["$parameterDescriptions"];
  schema.erase("$parameterDescriptions");
  Json& definitions = schema["$defs"];
  for (const OpRecord& record : records()) {
    definitions["op_case"]["allOf"].push_back(op_rule(record, descriptions));
  }
  for (const Axis& axis : axes()) {
    definitions["axes"]["properties"].emplace(std::string(axis.name), axis_rule(axis));
  }
  restrict_scenario_keys(definitions["scenario_case"]);
  expand_shorthands(schema, word_tables());
  return json_file(schema, {"/properties", "/$defs", "/$defs/*case", "/$defs/*case/properties",
                            "/$defs/*case/dependentSchemas", "/$defs/axes",
                            "/$defs/axes/properties", "*/allOf", "*/parameters/properties"});
}

}  // namespace lockstep
