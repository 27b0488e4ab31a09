// Usage: logits MODEL TEXT FILE [BACKEND [TYPE]]
// Writes the logits of each token of TEXT to FILE as raw float32, and prints the likeliest next
// token.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include <lockstep/engine.h>

namespace engine = lockstep::engine;

namespace {

void write(const std::vector<engine::Logits>& rows, const std::string& path) {
  std::ofstream file(path, std::ios::binary);
  for (const engine::Logits& row : rows) {
    file.write(reinterpret_cast<const char*>(row.values.data()),
               static_cast<std::streamsize>(row.values.size() * sizeof(float)));
  }
  if (!file.flush()) {
    throw engine::InputError("cannot write " + path);
  }
}

void run(const std::vector<std::string>& words) {
  engine::ModelOptions model_options;
  model_options.type = words.size() > 4 ? words[4] : "";
  const engine::Model model(words[0], model_options);

  std::vector<engine::Input> inputs;
  for (const engine::Token token : model.tokenize(words[1])) {
    inputs.push_back({token});
  }
  if (inputs.empty()) {
    throw engine::InputError("the text has no tokens");
  }

  engine::SessionOptions session_options;
  session_options.backend = words.size() > 3 ? words[3] : "cpu";
  session_options.context = static_cast<std::int64_t>(inputs.size());
  engine::Session session(model, session_options);
  const std::vector<engine::Logits> rows = session.evaluate(inputs);
  write(rows, words[2]);

  const std::vector<float>& last = rows.back().values;
  const auto likeliest = std::max_element(last.begin(), last.end()) - last.begin();
  std::cout << model.detokenize({static_cast<engine::Token>(likeliest)}) << '\n';
}

int complain(const std::exception& error, int status) {
  std::cerr << "error: " << error.what() << '\n';
  return status;
}

}  // namespace

int main(int count, char** words) {
  if (count < 4 || count > 6) {
    std::cerr << "usage: logits MODEL TEXT FILE [BACKEND [TYPE]]\n";
    return 2;
  }
  try {
    run({words + 1, words + count});
    return 0;
  } catch (const engine::InputError& error) {
    return complain(error, 2);
  } catch (const engine::Unavailable& error) {
    return complain(error, 3);
  } catch (const std::exception& error) {
    return complain(error, 1);
  }
}
