#include "io/formats/torch_objects.h"

#include <algorithm>

#include "io/quote.h"

namespace heddle::io {
namespace {

using Kind = Pickled::Kind;
using Arguments = std::vector<const Pickled*>;

struct TorchType {
  DType dtype;
  std::string_view name;
  std::string_view storage;  ///< Newer dtypes have none, and use bytes.
};

constexpr TorchType kTorchTypes[] = {
    {DType::boolean, "torch.bool", "torch.BoolStorage"},
    {DType::i8, "torch.int8", "torch.CharStorage"},
    {DType::i16, "torch.int16", "torch.ShortStorage"},
    {DType::i32, "torch.int32", "torch.IntStorage"},
    {DType::i64, "torch.int64", "torch.LongStorage"},
    {DType::u8, "torch.uint8", "torch.ByteStorage"},
    {DType::u8, "torch.uint8", "torch.storage.UntypedStorage"},
    {DType::u16, "torch.uint16"},
    {DType::u32, "torch.uint32"},
    {DType::u64, "torch.uint64"},
    {DType::f8_e4m3, "torch.float8_e4m3fn"},
    {DType::f8_e5m2, "torch.float8_e5m2"},
    {DType::f16, "torch.float16", "torch.HalfStorage"},
    {DType::bf16, "torch.bfloat16", "torch.BFloat16Storage"},
    {DType::f32, "torch.float32", "torch.FloatStorage"},
    {DType::f64, "torch.float64", "torch.DoubleStorage"},
    {DType::complex64, "torch.complex64", "torch.ComplexFloatStorage"},
    {DType::complex128, "torch.complex128", "torch.ComplexDoubleStorage"},
};

constexpr std::string_view kTensorV1 = "torch._utils._rebuild_tensor";
constexpr std::string_view kTensorV2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTensorV3 = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kTensorWithState = "torch._tensor._rebuild_from_type_v2";
constexpr std::string_view kTensorClass = "torch.Tensor";
constexpr std::string_view kParameterClass = "torch.nn.parameter.Parameter";
constexpr std::string_view kTorchSize = "torch.Size";

constexpr std::string_view kOtherGlobals[] = {
    kTensorV1, kTensorV2, kTensorV3, kParameter, kParameterWithState, kTensorWithState,
    kTensorClass, kParameterClass, kTorchSize, "torch.device",
    // Containers.
    kOrderedDict, kNamespace, "collections.Counter", "builtins.set", "builtins.frozenset",
    // Values that training scripts keep beside their tensors.
    "builtins.complex", "builtins.bytes", "builtins.bytearray", "_codecs.encode", "numpy.dtype",
    "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"};

const Pickled& argument(const Arguments& arguments, std::size_t index) {
  HEDDLE_REQUIRE(index < arguments.size(), "the pickle gives it only {} arguments",
                 arguments.size());
  return *arguments[index];
}

std::int64_t pickled_size(const Pickled& object) {
  HEDDLE_REQUIRE(object.kind == Kind::integer && object.integer >= 0,
                 "a size, a stride or an offset is not a whole number of 0 or more");
  return object.integer;
}

Shape pickled_sizes(const Pickled& object) {
  const bool is_wrapped = object.kind == Kind::call && object.text == kTorchSize;
  const Pickled& tuple = is_wrapped ? argument(object.arguments->items, 0) : object;
  HEDDLE_REQUIRE(tuple.kind == Kind::sequence && std::ssize(tuple.items) <= kMaxStoredRank,
                 "its shape or strides are not a tuple of at most {} sizes", kMaxStoredRank);
  Shape sizes;
  for (const Pickled* size : tuple.items) sizes.push_back(pickled_size(*size));
  return sizes;
}

DType pickled_dtype(const Pickled& object, std::string_view TorchType::* spelling) {
  const auto* type = std::ranges::find(kTorchTypes, object.text, spelling);
  HEDDLE_REQUIRE(object.kind == Kind::global && type != std::end(kTorchTypes),
                 "{} is not a type of element", quote(object.text));
  return type->dtype;
}

void read_sign_flags(const Pickled& flags, StridedArray& array) {
  if (flags.kind == Kind::none) return;
  HEDDLE_REQUIRE(flags.kind == Kind::dict && flags.items.size() <= 4, "its flags are unknown");
  for (std::size_t i = 0; i < flags.items.size(); i += 2) {
    const std::string_view flag = flags.items[i]->text;
    if ((flag != "neg" && flag != "conj") || !is_floating(real_dtype(array.dtype)))
      fail<UnsupportedError>("the flag {} is not supported for {}", quote(flag), array.dtype);
    (flag == "neg" ? array.negated : array.conjugated) = flags.items[i + 1]->integer != 0;
  }
}

/// The arguments are the storage, offset, shape and strides; from version 2, `requires_grad` and
/// hooks; in version 3, the dtype; and perhaps flags.
StridedArray rebuild_tensor(std::string_view function, const Arguments& arguments,
                            const FindStorage& find) {
  HEDDLE_REQUIRE(function == kTensorV1 || function == kTensorV2 || function == kTensorV3,
                 "{} does not make a tensor", quote(function));
  const TorchStorage storage = torch_storage(argument(arguments, 0));
  const bool has_dtype = function == kTensorV3;
  const DType dtype =
      has_dtype ? pickled_dtype(argument(arguments, 6), &TorchType::name) : storage.dtype;
  const std::int64_t offset = checked_product(pickled_size(argument(arguments, 1)), size_of(dtype));
  StridedArray array{find(storage), checked_sum(storage.offset, offset), dtype,
                     pickled_sizes(argument(arguments, 2)), pickled_sizes(argument(arguments, 3))};
  if (const std::size_t flags = has_dtype ? 7 : 6; flags < arguments.size())
    read_sign_flags(*arguments[flags], array);
  return array;
}

bool makes_parameter(std::string_view function) {
  return function == kParameter || function == kParameterWithState || function == kParameterClass;
}

}  // namespace

std::string_view allow_torch_global(const std::string& name) {
  std::string usual = name;
  // Protocol 2 has Python 2's name for the one, and old files name a storage's device.
  if (name.starts_with("__builtin__.")) usual.replace(0, name.find('.'), "builtins");
  if (name.starts_with("torch.cuda.") && name.ends_with("Storage"))
    usual.replace(0, name.rfind('.'), "torch");
  for (const std::string_view known : kOtherGlobals) {
    if (known == usual) return known;
  }
  for (const TorchType& type : kTorchTypes) {
    if (type.name == usual) return type.name;
    if (type.storage == usual) return type.storage;
  }
  fail<UnsupportedError>(
      "the pickle needs {}, and Heddle runs no code from files; save only dense tensors, numbers "
      "and text in dicts and lists, as `state_dict()` gives them",
      quote(name));
}

TorchStorage torch_storage(const Pickled& object) {
  // ("storage", class, key, device, elements), and in the legacy format (key, offset, elements) or
  // None for a view.
  HEDDLE_REQUIRE(object.kind == Kind::persistent && object.items[0]->kind == Kind::sequence,
                 "a reference to a storage is malformed");
  const Arguments& fields = object.items[0]->items;
  HEDDLE_REQUIRE(
      fields.size() >= 5 && fields[0]->text == "storage" && fields[2]->kind == Kind::text,
      "a reference to a storage is malformed");
  // Looking a key up takes time by its length, and a pickle can repeat one for two bytes.
  constexpr std::size_t kMaxKeyBytes = 256;
  HEDDLE_REQUIRE(fields[2]->text.size() <= kMaxKeyBytes, "a storage's key has more than {} bytes",
                 kMaxKeyBytes);
  const DType dtype = pickled_dtype(*fields[1], &TorchType::storage);
  TorchStorage storage{fields[2]->text, dtype,
                       checked_product(pickled_size(*fields[4]), size_of(dtype))};
  if (fields.size() > 5 && fields[5]->kind != Kind::none)
    storage.offset = checked_product(pickled_size(argument(fields[5]->items, 1)), size_of(dtype));
  return storage;
}

bool is_torch_tensor(const Pickled& object) {
  const std::string_view function = object.text;
  return object.kind == Kind::call &&
         (function.starts_with(kTensorV1) || makes_parameter(function) ||
          function == kTensorWithState || function == kTensorClass);
}

StridedArray torch_tensor(const Pickled& object, const FindStorage& find) {
  const Pickled* call =
      makes_parameter(object.text) ? &argument(object.arguments->items, 0) : &object;
  HEDDLE_REQUIRE(call->kind == Kind::call, "the parameter holds no tensor");
  const Arguments& arguments = call->arguments->items;
  // Its arguments are a function, a class, that function's arguments, and attributes.
  if (call->text == kTensorWithState)
    return rebuild_tensor(argument(arguments, 0).text, argument(arguments, 2).items, find);
  return rebuild_tensor(call->text, arguments, find);
}

}  // namespace heddle::io
