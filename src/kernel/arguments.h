#pragma once

#include <heddle/kernel/launch.h>

#include "kernel/builder.h"
#include "runtime/program.h"

namespace heddle::kernel {

/// The two ends of an argument, which agree on the IR parameters between them.
struct Binding {
  /// Adds the parameters for the argument at that position.
  static detail::Traces declare(Builder& builder, const ArgumentClass& about, int position);
  /// Appends a value for each of them.
  static void pass(const Argument& argument, std::vector<runtime::LaunchArgument>& passed);
  /// Undefined for a scalar.
  static const AnyBuffer& buffer_of(const Argument& argument) {
    return argument.class_.kind == ArgumentClass::Kind::tensor_map ? argument.view_.buffer()
                                                                   : argument.buffer_;
  }
};

}  // namespace heddle::kernel
