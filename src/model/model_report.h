#pragma once

#include <optional>
#include <string>

#include "base/report/output.h"
#include "model/model.h"
#include "model/totals.h"

// `caravan model`.
namespace caravan::model {

struct CountsRequest {
  std::string model;
  std::optional<int> seq;
  Output output;
};
void list_settings(Settings& settings, CountsRequest& request);

struct ModelCounts {
  Model model;
  int seq = 0;
  ParameterCount parameters;
};
void list_columns(Columns<ModelCounts>& columns);
void compose(Document& document, const ModelCounts& counts);

ModelCounts run_model(const CountsRequest& request);

}  // namespace caravan::model
