// How an optimizer turns gradients into steps. Those that PyTorch has follow its formulas and
// defaults. Unless it is called decoupled, a weight decay adds to the gradient.
#pragma once

#include <variant>

namespace heddle::optim {

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  /// It needs momentum, and no dampening.
  bool nesterov = false;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
};

/// Adam with decoupled decay.
struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  bool amsgrad = false;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

/// AdamW's direction, scaled to the norm of its tensor, unless either norm is 0.
struct LAMB {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0.01;
};

/// For matrices: the momentum, made nearly orthogonal by five Newton-Schulz rounds, with decoupled
/// decay. Give embeddings, the output layer and vectors a group with `AdamW`.
struct Muon {
  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// Scales a step by `0.2 sqrt(max(rows, columns))`, so that AdamW's rate suits it, and not by
  /// `sqrt(max(1, rows / columns))`.
  bool match_rms_adamw = false;
  /// Runs the rounds in bf16, as PyTorch does, which puts them on the tensor cores.
  bool bf16_rounds = false;
};

using Rule = std::variant<SGD, Adam, AdamW, Adagrad, RMSprop, LAMB, Muon>;

}  // namespace heddle::optim
