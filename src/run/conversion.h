#pragma once

#include "run/request.h"

// `caravan checkpoint export` and `caravan upcycle`, which each write a model's folder.
namespace caravan::run {

struct ExportRequest {
  std::string checkpoint;
  std::string folder;
  std::optional<SaveType> save_type;
  std::optional<std::string> tokenizer;
  Output output;
};
void list_settings(Settings& settings, ExportRequest& request);

struct UpcycleRequest {
  std::string model;
  std::string folder;
  int experts = 8;
  int top_k = 2;
  int granularity = 1;
  std::int64_t seed = 0;
  Output output;
};
void list_settings(Settings& settings, UpcycleRequest& request);

struct WrittenModel {
  std::string folder;
  /// What it is, in words.
  std::string description;
  std::string model_type;
  /// That the folder holds.
  std::int64_t parameters = 0;
  bool has_tokenizer = false;
};
void list_columns(Columns<WrittenModel>& columns);
void compose(Document& document, const WrittenModel& result);

}  // namespace caravan::run
