#pragma once

#include "libs/dnn/hyper/hyper.h"
#include "libs/family.h"

namespace heddle::dnn::hyper {

/// One token's `Logits`, inside a kernel.
class TokenLogits {
 public:
  /// All but the factors.
  static void bind(libs::Arguments& arguments, const Logits& logits) {
    arguments.in("products", logits.products).in("bias", logits.bias).in("scales", logits.scales);
    arguments.choice("pieces", logits.products.size(1)).choice("gates", logits.bias.size(0));
    // Without any epsilon, a whole column of the matrix could underflow.
    arguments.scalar("epsilon", DType::f32, std::max(logits.epsilon, 1e-30F));
    arguments.choice("streams", logits.streams);
  }

  TokenLogits(const libs::Inputs& inputs, const kernel::Value& token, const kernel::Value& factor)
      : inputs_(inputs), token_(token), factor_(factor) {}

  int streams() const { return inputs_.choice("streams"); }
  int gates() const { return inputs_.choice("gates"); }
  int kind(int gate) const { return std::min(gate / streams(), 2); }
  const kernel::Value& factor() const { return factor_; }
  kernel::Value epsilon() const { return inputs_.scalar("epsilon"); }
  kernel::Value scale(int gate) const { return inputs_.array("scales").load_f32({kind(gate)}); }

  /// The product, times the factor.
  kernel::Value normalized(int gate) const {
    kernel::Variable sum = 0.0F;
    for (int piece = 0; piece < inputs_.choice("pieces"); ++piece)
      sum += inputs_.array("products").load({token_, piece, gate});
    return sum * factor_;
  }
  kernel::Value logit(int gate) const {
    return normalized(gate) * scale(gate) + inputs_.array("bias").load_f32({gate});
  }
  kernel::Value sigmoid(int gate) const { return 1 / (1 + exp(-logit(gate))); }
  kernel::Value reading_gate(int stream) const { return sigmoid(stream) + epsilon(); }

 private:
  const libs::Inputs& inputs_;
  kernel::Value token_;
  kernel::Value factor_;
};

}  // namespace heddle::dnn::hyper
