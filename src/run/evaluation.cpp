#include "run/evaluation.h"

#include <cmath>

namespace caravan::run {

void list_settings(Settings& settings, EvaluateRequest& request) {
  settings.include(static_cast<Partial<EvaluateSettings>&>(request));
}

TrainRequest as_training(EvaluateRequest request) {
  TrainRequest training;
  training.command_line = request.command_line;
  Settings settings(training);
  for (const Setting& given : Settings(request)) {
    if (given.is_given()) settings.at(given.flag()).set(given.value(), given.origin());
  }
  return training;
}

void list_columns(Columns<EvaluatedModel>& columns) {
  using Row = EvaluatedModel;
  columns.name("EvaluatedModel", "A model's loss on some data.");
  columns.add("model", &Row::model);
  columns.add("loss", &Row::loss);
  columns.add("perplexity", [](const Row& row) { return std::exp(row.loss); });
  columns.add("tokens", &Row::tokens);
  columns.add("seq", &Row::seq);
}

void compose(Document& document, const EvaluatedModel& result) {
  document.section().say(fmt::format("{}: loss {:.4f}, perplexity {:.4g}, over {} tokens in sequences of {}",
                                     printable(result.model), result.loss, std::exp(result.loss),
                                     with_commas(result.tokens), result.seq));
}

}  // namespace caravan::run
