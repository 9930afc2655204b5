// What the optimizer, its state dict and the Python binding know about each rule.
#pragma once

#include <string_view>
#include <vector>

#include <heddle/optim.h>

namespace heddle::optim {

/// A setting, which is a number or a flag.
struct Field {
  const char* name;
  double* number = nullptr;
  bool* flag = nullptr;

  double get() const { return number != nullptr ? *number : static_cast<double>(*flag); }
  void set(double value) const {
    if (number != nullptr) *number = value;
    if (flag != nullptr) *flag = value != 0;
  }
};

std::string_view name_of(const Rule& rule);
/// With its defaults. Throws `ValueError` for another name.
Rule rule_named(std::string_view name);
std::vector<Field> fields_of(Rule& rule);
/// 0 for a field that the rule lacks.
double field(Rule rule, std::string_view name);
void require_valid(const Rule& rule);
/// For two of one kind.
bool has_same_flags(Rule a, const Rule& b);

/// The arrays of state for each parameter, under PyTorch's names.
std::vector<const char*> moments_of(const Rule& rule);

/// A schedule as four numbers.
struct ScheduleCodec {
  static std::vector<double> encode(const LrSchedule& schedule);
  static LrSchedule decode(const std::vector<double>& numbers);
};

}  // namespace heddle::optim
