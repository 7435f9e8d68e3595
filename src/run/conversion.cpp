#include "run/conversion.h"

#include "model/request.h"

namespace caravan::run {

void list_settings(Settings& settings, ExportRequest& request) {
  settings.group("Options");
  settings.add("PATH", request.checkpoint, "PATH", "A checkpoint, or a run's --out folder for its newest")
      .input()
      .required();
  settings.add("--out", request.folder, "FOLDER", "A new or empty folder").required();
  settings.add("--save-type", request.save_type, "TYPE", "fp32, bf16 or fp16")
      .choices({"fp32", "bf16", "fp16"})
      .by_default("that of the run's own model");
  settings.add("--tokenizer", request.tokenizer, "PATH", "A folder or a tokenizer.json to save with it")
      .input()
      .by_default("the run's own");
  request.output.list_json(settings);
}

void list_settings(Settings& settings, UpcycleRequest& request) {
  settings.group("Options");
  model::list_model(settings, request.model).help("A dense model's folder, or its Hugging Face id");
  settings.add("--out", request.folder, "FOLDER", "A new or empty folder").required();
  settings.add("--experts", request.experts, "N", "In each layer").range(2, model::kMaxExperts);
  settings.add("--top-k", request.top_k, "N", "Experts for each token").range(1, model::kMaxExperts);
  settings.add("--granularity", request.granularity, "N", "Cut each copy of the MLP into so many narrower experts")
      .range(1, model::kMaxExperts);
  settings.add("--seed", request.seed, "N", "For the routers").range(0, 0x1p53);
  request.output.list_json(settings);
}

void list_columns(Columns<WrittenModel>& columns) {
  using Row = WrittenModel;
  columns.name("WrittenModel", "A folder that transformers or PEFT opens.");
  columns.add("folder", &Row::folder);
  columns.add("model_type", &Row::model_type);
  columns.add("parameters", &Row::parameters);
  columns.add("has_tokenizer", &Row::has_tokenizer);
}

void compose(Document& document, const WrittenModel& result) {
  document.section().say(fmt::format("{} holds {}: {} parameters, {} a tokenizer", printable(result.folder),
                                     result.description, with_commas(result.parameters),
                                     result.has_tokenizer ? "with" : "without"));
}

}  // namespace caravan::run
