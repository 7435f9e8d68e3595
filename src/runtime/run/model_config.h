#pragma once

#include "base/json_writer.h"
#include "model/config.h"
#include "runtime/train/weights.h"

// How the config of a model that is written differs from MODEL's.
namespace caravan::run {

/// A null among the changes removes its key.
Field changed(const Field& config, const Json& changes);

/// That of a multimodal model's text model, if the trainer has its family. Any other stays as it is.
model::Config text_config(model::Config config);

bool has_mtp_layers(const train::StoredWeights& weights);
Field without_mtp_layers(const Field& config);

}  // namespace caravan::run
