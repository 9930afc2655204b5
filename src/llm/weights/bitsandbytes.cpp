#include "llm/weights/bitsandbytes.h"

#include <heddle/tensor.h>

#include <algorithm>
#include <cstring>

#include "base/math.h"
#include "io/formats/contents.h"
#include "io/json.h"
#include "io/quote.h"
#include "io/save.h"
#include "llm/weights/quantizing.h"

namespace heddle::llm {
namespace {

/// After a weight's name, it names JSON that is stored as a tensor of bytes.
constexpr std::string_view kStateEnding = ".quant_state.bitsandbytes__nf4";

class BitsandbytesWeight {
 public:
  BitsandbytesWeight(io::Checkpoint checkpoint, std::string name)
      : checkpoint_(std::move(checkpoint)), name_(std::move(name)) {
    const std::string source = io::quote(name_ + std::string(kStateEnding));
    const io::Json json = io::parse_json(
        io::bytes_in(checkpoint_.at(name_ + std::string(kStateEnding))).view, source);
    HEDDLE_REQUIRE(json.is_object(), "{}: it must hold a JSON object", source);
    const Config state(source, json);
    for (const std::int32_t size : state.ids("shape")) shape_.push_back(size);
    HEDDLE_REQUIRE(shape_.size() == 2 && shape_[0] > 0 && shape_[1] > 0,
                   "{}: the shape {} is not that of a matrix", source, to_string(shape_));
    block_ = state.size("blocksize", {}, 4096);
    if (block_ % 32 != 0) state.refuse("blocksize", std::to_string(block_), "multiples of 32");
    const std::int64_t blocks = ceil_div(element_count(shape_), block_);
    // The codes may be stored in a wider dtype, and are then padded to a whole number of those.
    const io::TensorInfo& codes = checkpoint_.info(name_);
    require("", codes.dtype, ceil_div(element_count(shape_), 2 * size_of(codes.dtype)));
    require(".quant_map", DType::f32, blas::kNf4Values.size());
    if (!std::ranges::equal(checkpoint_.at(name_ + ".quant_map").bytes,
                            std::as_bytes(std::span(blas::kNf4Values))))
      state.refuse("codebook", name_ + ".quant_map", "only the levels of NF4");
    require(".absmax", state.has("nested_blocksize") ? DType::u8 : DType::f32, blocks);
    if (!state.has("nested_blocksize")) return;
    nested_block_ = state.size("nested_blocksize", {}, 4096);
    nested_offset_ = static_cast<float>(state.real("nested_offset"));
    require(".nested_absmax", DType::f32, ceil_div(blocks, nested_block_));
    require(".nested_quant_map", DType::f32, 256);
  }

  StoredWeight stored() const {
    StoredWeight weight{name_, DType::f32, shape_, [self = *this] { return self.decode(); }};
    weight.is_out_by_in = true;
    if (!suits_nf4(shape_)) return weight;
    const auto load = [self = *this](const Device& device) {
      return self.load(self.shape_, device);
    };
    weight.quantized = {blas::Format::nf4, nf4_bytes(shape_, block_), load};
    return weight;
  }

 private:
  void require(const char* ending, DType dtype, std::int64_t count) const {
    const io::TensorInfo& info = checkpoint_.info(name_ + ending);
    HEDDLE_REQUIRE(info.dtype == dtype && element_count(info.shape) == count,
                   "the tensor {} is {} {}, but NF4 weights of {} need {} of {}",
                   io::quote(name_ + ending), info.dtype, to_string(info.shape), to_string(shape_),
                   count, dtype);
  }

  /// With double quantisation, the scales are themselves codes with scales.
  std::vector<float> absmax() const {
    const auto floats = [&](const char* ending) {
      const io::StoredTensor part = checkpoint_.at(name_ + ending);
      std::vector<float> values(element_count(part.shape));
      std::memcpy(values.data(), part.bytes.data(), part.bytes.size());
      return values;
    };
    if (nested_block_ == 0) return floats(".absmax");
    const std::vector<float> levels = floats(".nested_quant_map");
    const std::vector<float> scales = floats(".nested_absmax");
    const io::StoredTensor codes = checkpoint_.at(name_ + ".absmax");
    std::vector<float> values(codes.bytes.size());
    // Two passes, so that the product is rounded before the sum as it is in bitsandbytes.
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = levels[std::to_integer<int>(codes.bytes[i])] * scales[i / nested_block_];
    for (float& value : values) value += nested_offset_;
    return values;
  }

  /// `shape` may have more weights than are stored, within the last block.
  QuantizedWeight load(const Shape& shape, const Device& device) const {
    const io::StoredTensor codes = checkpoint_.at(name_);
    const std::int64_t wanted = element_count(shape) / 2;
    const std::int64_t given = std::min(wanted, std::ssize(codes.bytes));
    Tensor packed = from_host(codes.bytes.data(), DType::u8, {given}, {.device = device});
    if (given < wanted) packed = pad(packed, {0, wanted - given});
    return QuantizedWeight::from_bitsandbytes(packed, tensor(absmax(), {.device = device}), shape,
                                              block_);
  }

  io::StoredTensor decode() const {
    const std::int64_t count = element_count(shape_);
    const Tensor blocks = load({ceil_div(count, block_), block_}, Device("cpu")).dequantize();
    return stored_copy(blocks.flatten().narrow(0, 0, count).view(shape_));
  }

  io::Checkpoint checkpoint_;
  std::string name_;
  Shape shape_;
  std::int64_t block_ = 0;
  std::int64_t nested_block_ = 0;
  float nested_offset_ = 0;
};

}  // namespace

bool is_bitsandbytes_nf4(const Config& settings) {
  const bool has_four = settings.flag("load_in_4bit", false);
  const bool has_eight = settings.flag("load_in_8bit", false);
  // Older checkpoints have those flags and no method.
  if (settings.text("quant_method", has_four || has_eight ? "bitsandbytes" : "") != "bitsandbytes")
    return false;
  const std::string type = has_four ? settings.text("bnb_4bit_quant_type", "fp4") : "8-bit";
  if (type != "nf4") settings.refuse("bitsandbytes format", type, "nf4");
  return true;
}

void gather_bitsandbytes(const io::Checkpoint& checkpoint, StoredWeights& weights) {
  for (const std::string& state : checkpoint.names()) {
    if (!state.ends_with(kStateEnding)) continue;
    const std::string name = state.substr(0, state.size() - kStateEnding.size());
    weights.insert_or_assign(name, BitsandbytesWeight(checkpoint, name).stored());
    weights.erase(state);
    for (const char* ending : {".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"})
      weights.erase(name + ending);
  }
}

}  // namespace heddle::llm
