#include "codegen/cpu/prelude.h"

#include <cctype>

#include "base/fail.h"
#include "codegen/cpu/emitter.h"

namespace heddle::codegen::cpu {
namespace {

Type stored(Type type) {
  if (type.dtype == DType::boolean && type.is_vector()) return {DType::i32, type.lanes};
  if (is_floating(type.dtype) && size_of(type.dtype) < 4) return {bits_of(type.dtype), type.lanes};
  return type;
}

Type related(char letter, Type type) {
  constexpr int kToSigned = static_cast<int>(DType::i8) - static_cast<int>(DType::u8);
  switch (letter) {
    case 'T':
      return type;
    case 'E':
      return type.dtype;
    case 'I':
      return {static_cast<DType>(static_cast<int>(bits_of(type.dtype)) + kToSigned), type.lanes};
    case 'U':
      return {bits_of(type.dtype), type.lanes};
    case 'B':
      return {DType::i32, type.lanes};
    case 'W':
      return {DType::u32, type.lanes};
    case 'H':
      return {DType::u16, type.lanes};
    case 'C':
      return {DType::u8, type.lanes};
    case 'L':
      return {DType::i64, type.lanes};
    case 'F':
      return {DType::f32, type.lanes};
    case 'D':
      return {DType::f64, type.lanes};
    default:
      fail<InternalError>("cpu: a helper names the type ${}", letter);
  }
}

}  // namespace

std::string Prelude::type_name(Type type) {
  type = stored(type);
  std::string name = to_string(type);
  if (type.is_vector() && written_.insert(name).second) {
    text_ += fmt::format("typedef {} {} __attribute__((vector_size({})));\n", type.dtype, name,
                         type.bytes());
  }
  return name;
}

std::string Prelude::expand(std::string_view text, Type type) {
  type = stored(type);
  std::string result;
  for (std::size_t i = 0; i < text.size();) {
    const char first = text[i++];
    if (first == '$') {
      const char letter = text[i++];
      result += letter == 'N'   ? std::to_string(type.lanes)
                : letter == 'S' ? std::to_string(size_of(type.dtype))
                                : type_name(related(letter, type));
    } else if (first == '@') {
      const std::size_t start = i;
      while (std::isalnum(static_cast<unsigned char>(text[i])) != 0 || text[i] == '_') ++i;
      const std::string_view name = text.substr(start, i - start);
      const bool other = text[i] == '.';
      result += helper(name, other ? related(text[i + 1], type) : type);
      i += other ? 2 : 0;
    } else {
      result += first;
    }
  }
  return result;
}

std::string Prelude::helper(std::string_view name, Type type) {
  type = stored(type);
  std::string function = fmt::format("{}_{}", name, to_string(type));
  if (!written_.insert(function).second) return function;
  const Helper* found = find_helper(name);
  if (found == nullptr) fail<InternalError>("cpu: there is no helper named {}", name);

  std::string body;
  for (const Builtin& fast : find_builtins(name, type, set_)) {
    body += fmt::format("#{0} __has_builtin(__builtin_ia32_{1})\n  {2} __builtin_ia32_{1}({3});\n",
                        body.empty() ? "if" : "elif", fast.builtin, fast.prefix, fast.arguments);
  }
  body = body.empty() ? fmt::format("  {}\n", found->body)
                      : fmt::format("{}#else\n  {}\n#endif\n", body, found->body);
  // Expanding writes what this one depends on, which must come first.
  const std::string definition =
      expand(fmt::format("static inline __attribute__((always_inline)) {} {}({}) {{\n{}}}\n",
                         found->result, function, found->parameters, body),
             type);
  text_ += definition;
  return function;
}

}  // namespace heddle::codegen::cpu
