#include <heddle/heddle.h>

int main(int argc, char** argv) {
  if (argc > 1) return heddle::llm::load(argv[1])->generate({1}).token_ids.empty() ? 1 : 0;
  return heddle::nn::Linear(2, 3).forward(heddle::ones({2})).to_vector<float>().size() == 3 ? 0 : 1;
}
