#include <heddle/kernel/debug.h>

#include "base/fail.h"
#include "ir/message.h"
#include "kernel/builder.h"

namespace heddle::kernel::detail {
namespace {

bool fits(const ir::Message& message) {
  try {
    message.text(std::vector<std::uint64_t>(message.lanes()));
    return true;
  } catch (const ValueError&) {
    return false;
  }
}

void emit_message(ir::Op op, Builder::Ids operands, const Format& format,
                  std::initializer_list<Input> values, Location where) {
  Builder& builder = Builder::current();
  ir::Message message{std::string(format.text)};
  for (const Input& value : values) {
    operands.push_back(builder.coerce(value));
    message.types.push_back(builder.kernel().type(operands.back()));
  }
  try {
    message.text(std::vector<std::uint64_t>(message.lanes()));
  } catch (const ValueError& error) {
    builder.fail_at(where, error.what());
  }
  if (values.size() > 0 && fits({message.format, {message.types.begin(), message.types.end() - 1}}))
    builder.fail_at(where,
                    fmt::format("the format {:?} has no place for its last value", format.text));
  std::vector<std::string>& messages = builder.kernel().messages;
  messages.push_back(std::move(message.format));
  builder.emit_effect(op, std::move(operands), {std::ssize(messages) - 1}, where);
}

}  // namespace

void print(const Format& format, std::initializer_list<Input> values) {
  emit_message(ir::Op::print, {}, format, values, format.where);
}

void assert_that(const Input& condition, const Format& format,
                 std::initializer_list<Input> values) {
  emit_message(ir::Op::assert_, {Builder::current().coerce(condition, DType::boolean)}, format,
               values, condition.where);
}

}  // namespace heddle::kernel::detail
