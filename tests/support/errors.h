#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include <heddle/base.h>

namespace heddle::test {

/// Matches a callable that throws `E` with `part` in its message:
/// `EXPECT_THAT([&] { ... }, fails_with("inner sizes"))`.
template <class E = Error>
auto fails_with(const std::string& part) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(part));
}

}  // namespace heddle::test
