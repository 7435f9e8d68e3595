#pragma once

#include "data/source.h"
#include "data/tokenizer.h"
#include "runtime/run/train_input.h"

namespace caravan::run {

struct OpenData {
  data::Corpus corpus;
  data::Contents contents;
};

/// The sources end to end. Texts are tokenized into `input.out`, and shards must suit the model and its tokenizer.
OpenData open_data(const std::string& name, const std::vector<data::Source>& sources, data::Tokenizing tokenizing,
                   TrainInput& input);

}  // namespace caravan::run
