#include "llm/weights/stored_weight.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "io/quote.h"
#include "io/save.h"
#include "llm/weights/bitsandbytes.h"

namespace heddle::llm {
namespace {

/// Gives the size of a group, or 0 where a row is one.
std::int64_t check_awq(const Config& settings) {
  const auto word = [&](const char* key, const char* usual) {
    std::string text = settings.text(key, usual);
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
    return text;
  };
  if (const std::string method = word("quant_method", "quantization_config"); method != "awq")
    settings.refuse("quantization", method, "AWQ, bitsandbytes' NF4, and GGUF files");
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    if (word(key, "gemm") != "gemm") settings.refuse("AWQ version", word(key, ""), "gemm");
  }
  if (word("backend", "") == "llm-awq")
    settings.refuse("AWQ backend", "llm-awq", "AutoAWQ's layout");
  if (const std::int64_t bits = settings.size("bits", 4); bits != 4)
    settings.refuse("number of AWQ's bits", std::to_string(bits), "4");
  if (!settings.flag("zero_point", true))
    settings.refuse("AWQ setting", "zero_point: false", "only zero points");
  if (settings.flag("desc_act", false))
    settings.refuse("AWQ setting", "desc_act", "only groups of neighbours");
  if (settings.ids("group_size") == std::vector{-1}) return 0;
  const std::int64_t group = settings.size("group_size", 128);
  if (group % 32 != 0) settings.refuse("AWQ group_size", std::to_string(group), "multiples of 32");
  return group;
}

/// `layer` ends in a dot.
StoredWeight awq_weight(const io::Checkpoint& checkpoint, const std::string& layer,
                        std::int64_t group) {
  const std::array names{layer + "qweight", layer + "qzeros", layer + "scales"};
  const Shape& words = checkpoint.info(names[0]).shape;
  const io::TensorInfo& scales = checkpoint.info(names[2]);
  HEDDLE_REQUIRE(words.size() == 2 && (group == 0 || words[0] % group == 0) &&
                     (scales.shape == Shape{group == 0 ? 1 : words[0] / group, 8 * words[1]}),
                 "AWQ: {} of shape {} and its scales of shape {} do not have the group_size of "
                 "config.json",
                 io::quote(names[0]), to_string(words), to_string(scales.shape));
  const auto load = [=](const Device& device) {
    const auto part = [&](int i) { return checkpoint.load(names.at(i), {.device = device}); };
    return QuantizedWeight::from_awq(part(0), part(1), part(2));
  };
  const std::int64_t bytes =
      4 * element_count(words) + element_count(scales.shape) * (size_of(scales.dtype) + 1);
  return {names[0],
          DType::f32,
          {8 * words[1], words[0]},
          [load] { return stored_copy(load(Device("cpu")).dequantize()); },
          StoredWeight::Quantized{blas::Format::int4, bytes, load}};
}

}  // namespace

StoredWeights folder_weights(const std::string& folder, const Config& config) {
  const Config settings = config.child("quantization_config");
  const bool is_nf4 = is_bitsandbytes_nf4(settings);
  const bool is_awq = config.has("quantization_config") && !is_nf4;
  const std::int64_t group = is_awq ? check_awq(settings) : 0;
  const auto checkpoint = io::Checkpoint::open(folder);
  StoredWeights weights;
  for (const std::string& name : checkpoint.names()) {
    const std::string layer = name.substr(0, name.rfind('.') + 1);
    const std::string part = name.substr(layer.size());
    // The files say which layers are quantised, so `modules_to_not_convert` is not needed.
    if (is_awq && part == "qweight") {
      weights.insert_or_assign(layer + "weight", awq_weight(checkpoint, layer, group));
    } else if (!is_awq || !checkpoint.contains(layer + "qweight") ||
               (part != "qzeros" && part != "scales")) {
      const io::TensorInfo& info = checkpoint.info(name);
      weights.emplace(name, StoredWeight{name, info.dtype, info.shape,
                                         [checkpoint, name] { return checkpoint.at(name); }});
    }
  }
  if (is_nf4) gather_bitsandbytes(checkpoint, weights);
  return weights;
}

io::StoredTensor with_bytes(DType dtype, const Shape& shape, const io::Bytes& bytes) {
  return {dtype, shape, std::as_bytes(std::span(bytes.view)), bytes.owner};
}

io::StoredTensor stored_copy(const Tensor& tensor) {
  return with_bytes(tensor.dtype(), tensor.shape(), io::host_bytes(tensor));
}

io::StoredTensor pick_rows(const io::StoredTensor& tensor, const std::vector<std::int64_t>& order) {
  Shape shape = tensor.shape;
  const std::int64_t size = std::ssize(tensor.bytes) / std::max<std::int64_t>(shape.at(0), 1);
  shape[0] = std::ssize(order);
  return with_bytes(tensor.dtype, shape, io::Bytes::make(size * shape[0], [&](char* out) {
                      for (const std::int64_t row : order)
                        std::memcpy(std::exchange(out, out + size),
                                    tensor.bytes.data() + row * size, size);
                    }));
}

io::StoredTensor select_first(io::StoredTensor tensor, std::int64_t index) {
  const std::size_t size = tensor.bytes.size() / tensor.shape.at(0);
  tensor.bytes = tensor.bytes.subspan(index * size, size);
  tensor.shape = Shape(tensor.shape.begin() + 1, tensor.shape.end());
  return tensor;
}

std::string expert_weight_name(const std::string& experts, std::int64_t index,
                               std::string_view part) {
  return fmt::format("{}.{}.{}_proj.weight", experts, index, part);
}

}  // namespace heddle::llm
