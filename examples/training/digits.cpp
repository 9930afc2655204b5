// Trains a small CNN on scikit-learn's handwritten digits: `example_digits digits.npz`.
// `python digits.py --export digits.npz` writes that file.
#include <heddle/data.h>
#include <heddle/io.h>
#include <heddle/nn.h>
#include <heddle/optim.h>
#include <heddle/train.h>

#include <cstdio>

using namespace heddle;

namespace {

constexpr int kEpochs = 12;

nn::Sequential make_model() {
  const nn::ConvOptions keeps_size{.padding = {1}, .bias = false};
  return nn::Sequential(nn::Conv2d(1, 32, {3}, keeps_size), nn::BatchNorm(32), nn::ReLU(),
                        nn::Conv2d(32, 32, {3}, keeps_size), nn::BatchNorm(32), nn::ReLU(),
                        nn::MaxPool({.window = {2}}), nn::Flatten(), nn::Dropout(0.25),
                        nn::Linear(512, 10));
}

double accuracy(nn::Layer& model, const data::Dataset& samples, const Device& device) {
  const NoGrad untaped;
  model.eval();
  std::int64_t right = 0;
  for (const data::Batch& batch : data::Loader(samples, {.batch_size = 512, .device = device})) {
    const Tensor guesses = argmax(model(batch["image"].tensor()), 1);
    right += sum(guesses == batch["label"].tensor()).item<std::int64_t>();
  }
  return static_cast<double>(right) / static_cast<double>(samples.size());
}

void run(const std::string& path) {
  const Device device = Device::best();
  const auto file = io::Checkpoint::open(path);
  const data::TensorDataset digits{{"image", file.load("images").to(DType::f32).unsqueeze(1) / 16},
                                   {"label", file.load("labels")}};
  const std::vector<data::Dataset> parts = digits.split({0.8, 0.2});
  data::Loader loader(parts[0],
                      {.batch_size = 32, .shuffle = true, .drop_last = true, .device = device});

  nn::Sequential model = make_model();
  model.to(device);
  const std::int64_t steps = kEpochs * loader.size();
  optim::Optimizer optimizer(model.parameters(), optim::AdamW{.lr = 3e-3},
                             {.schedule = optim::LrSchedule::cosine(steps)});

  train::Progress progress("digits", steps);
  while (loader.epoch() < kEpochs) {
    Tensor loss;
    for (const data::Batch& batch : loader) {
      loss = cross_entropy(model(batch["image"].tensor()), batch["label"].tensor());
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      progress.advance();
    }
    // Reading a number waits for the device, so it is done once an epoch.
    progress.set_note("loss " + std::to_string(loss.item<double>()));
  }
  progress.close();
  std::printf("accuracy on %lld unseen images: %.4f\n", static_cast<long long>(parts[1].size()),
              accuracy(model, parts[1], device));
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw ValueError("usage: example_digits digits.npz");
  run(arguments[1]);
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
