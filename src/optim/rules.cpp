#include "optim/rules.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"

namespace heddle::optim {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Rule>> kNames{
    "SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "LAMB", "Muon"};

Field make_field(const char* name, double& number) { return {name, &number}; }
Field make_field(const char* name, bool& flag) { return {name, nullptr, &flag}; }

}  // namespace

std::string_view name_of(const Rule& rule) { return kNames.at(rule.index()); }

Rule rule_named(std::string_view name) {
  for (const Rule& rule :
       std::initializer_list<Rule>{SGD{}, Adam{}, AdamW{}, Adagrad{}, RMSprop{}, LAMB{}, Muon{}}) {
    if (name_of(rule) == name) return rule;
  }
  fail("optim: there is no rule {}", name);
}

std::vector<Field> fields_of(Rule& rule) {
  std::vector<Field> fields;
  std::visit(
      [&](auto& own) {
#define HEDDLE_FIELD(name) \
  if constexpr (requires { own.name; }) fields.push_back(make_field(#name, own.name))
        HEDDLE_FIELD(lr);
        HEDDLE_FIELD(weight_decay);
        HEDDLE_FIELD(momentum);
        HEDDLE_FIELD(dampening);
        HEDDLE_FIELD(nesterov);
        HEDDLE_FIELD(beta1);
        HEDDLE_FIELD(beta2);
        HEDDLE_FIELD(alpha);
        HEDDLE_FIELD(eps);
        HEDDLE_FIELD(amsgrad);
        HEDDLE_FIELD(centered);
        HEDDLE_FIELD(lr_decay);
        HEDDLE_FIELD(initial_accumulator_value);
        HEDDLE_FIELD(match_rms_adamw);
        HEDDLE_FIELD(bf16_rounds);
#undef HEDDLE_FIELD
      },
      rule);
  return fields;
}

double field(Rule rule, std::string_view name) {
  for (const Field& own : fields_of(rule)) {
    if (own.name == name) return own.get();
  }
  return 0;
}

bool has_same_flags(Rule a, const Rule& b) {
  return std::ranges::all_of(fields_of(a), [&](const Field& own) {
    return own.flag == nullptr || own.get() == field(b, own.name);
  });
}

void require_valid(const Rule& rule) {
  Rule copy = rule;
  for (const Field& own : fields_of(copy)) {
    const std::string_view name = own.name;
    const double value = own.get();
    HEDDLE_REQUIRE(std::isfinite(value) && value >= 0,
                   "{}: {} is {}, and must be finite and 0 or more", name_of(rule), name, value);
    HEDDLE_REQUIRE(!name.starts_with("beta") || value < 1, "{}: {} is {}, and must be below 1",
                   name_of(rule), name, value);
  }
  HEDDLE_REQUIRE(field(rule, "alpha") <= 1, "RMSprop: alpha is {}, and cannot be above 1",
                 field(rule, "alpha"));
  if (const auto* sgd = std::get_if<SGD>(&rule)) {
    HEDDLE_REQUIRE(!sgd->nesterov || (sgd->momentum > 0 && sgd->dampening == 0),
                   "SGD: nesterov needs momentum, and no dampening");
  }
}

std::vector<const char*> moments_of(const Rule& rule) {
  std::vector<const char*> names;
  if (std::holds_alternative<Adagrad>(rule)) names = {"sum"};
  if (std::holds_alternative<RMSprop>(rule)) names = {"square_avg"};
  if (std::holds_alternative<Adam>(rule) || std::holds_alternative<AdamW>(rule) ||
      std::holds_alternative<LAMB>(rule))
    names = {"exp_avg", "exp_avg_sq"};
  if (field(rule, "amsgrad") != 0) names.push_back("max_exp_avg_sq");
  if (field(rule, "centered") != 0) names.push_back("grad_avg");
  if (field(rule, "momentum") != 0 || std::holds_alternative<Muon>(rule))
    names.push_back("momentum_buffer");
  return names;
}

}  // namespace heddle::optim
