#include "runtime/run/saved_run.h"

#include "data/tokenizer.h"
#include "run/stored_settings.h"
#include "runtime/run/run_folder.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

constexpr Range kCounts{0, std::int64_t{1} << 62};

}  // namespace

SavedRun::SavedRun(const train::Checkpoint& checkpoint)
    : path_(checkpoint.path()), step_(checkpoint.step()), run_(checkpoint.run()) {}

std::optional<SavedRun> SavedRun::at(const std::string& path) {
  std::error_code ignored;
  if (!fs::exists(fs::path(path) / "checkpoint.json", ignored) || fs::exists(fs::path(path) / "config.json", ignored))
    return std::nullopt;
  return SavedRun(train::Checkpoint((fs::path(path) / "").parent_path()));
}

std::string SavedRun::fingerprint() const {
  return fmt::format("checkpoint {}", trim(read_text(path_ / "checkpoint.xxh3")));
}

model::Config SavedRun::config() const {
  return {Field::parse_json(run_["config"].text(), run_["config"].where()), path_};
}

nn::ModelArgs SavedRun::model_args(const model::Model& model) const {
  nn::ModelArgs model_args =
      nn::read_model_args(config(), model, static_cast<int>(run_["seq"].integer({1, model::kMaxSequence})));
  model_args.router_bias = has_router_bias();
  model_args.freezes_routers = run_["frozen_routers"].flag(false);
  if (const Field lora = run_["lora"]; lora.present()) {
    model_args.lora = nn::Lora{static_cast<int>(lora["rank"].integer({1, 1 << 16})), lora["alpha"].number(0, 1e9)};
    for (const Field& target : lora["targets"].items()) model_args.lora->targets.push_back(target.text());
  }
  return model_args;
}

framework::Optimizer SavedRun::optimizer() const {
  return run_["optimizer"].choice<framework::Optimizer>(framework::Optimizer::AdamW);
}

std::int64_t SavedRun::updates() const { return run_["earlier_updates"].integer(kCounts, 0) + step_; }

std::optional<double> SavedRun::learning_rate() const {
  return run_["lr"].present() ? std::optional(run_["lr"].number(0, 1e6)) : std::nullopt;
}

data::Consumed SavedRun::consumed() const {
  data::Consumed consumed;
  for (const Field& corpus : run_["consumed"].items())
    consumed[corpus["data"].text()] = corpus["tokens"].integer(kCounts);
  if (run_["consumed"].present()) return consumed;
  // Release 0.1.0 had one corpus, and its fingerprint may end in what was held out of it.
  const GivenSettings given = settings();
  std::string corpus = run_["identity"]["--data"].text();
  if (corpus.ends_with(" held out")) corpus.resize(corpus.rfind(", "));
  const std::int64_t batches = step_ + run_["guard"]["skipped_batches"].integer({0, kMaxSteps}, 0);
  return {{corpus, batches * given->global_batch.value_or(0) * given->seq.value_or(0)}};
}

std::string SavedRun::base_fingerprint() const {
  return run_["result"]["base_weights"].text(run_["identity"]["starting weights"].text());
}

GivenSettings SavedRun::settings() const { return stored_settings(run_, run_, {}); }

at::ScalarType SavedRun::save_type() const {
  return scalar_type_of(run_["result"]["type"].choice<SaveType>(SaveType::Fp32));
}

train::Companions SavedRun::companions() const {
  if (const Field result = run_["result"]; result.present()) {
    return {result["model"].text(), result["tokenizer"].text(), result["chat_template"].text(),
            result["generation_config"].text()};
  }
  // Release 0.1.0 did not say, but they went into its model if it ended.
  const std::string model = RunFolder::model_path(fs::absolute(path_).parent_path().parent_path());
  const fs::path settings = fs::path(model) / "generation_config.json";
  return {model, data::find_tokenizer({}, model).path, "", fs::exists(settings) ? read_text(settings) : ""};
}

train::BaseModel SavedRun::base() const {
  const Field result = run_["result"];
  if (!result.present()) return {base_folder()};
  return {result["base"].text(),
          result["revision"].present() ? std::optional(result["revision"].text()) : std::nullopt};
}

std::string SavedRun::base_folder() const {
  if (run_["result"].present()) return run_["result"]["model"].text();
  const fs::path config = fs::path(companions().model) / "adapter_config.json";
  return Field::parse_json(read_text(config), config)["base_model_name_or_path"].text();
}

std::vector<fs::path> checkpoints_at(const std::string& argument) {
  const fs::path path = (fs::path(argument) / "").parent_path();
  for (const fs::path& folder : {fs::path(RunFolder::checkpoints_path(path)), path}) {
    if (auto found = train::list_checkpoints(folder); !found.empty()) return found;
  }
  std::error_code ignored;
  const bool is_one = path.filename().string().starts_with("step-") || fs::exists(path / "checkpoint.json", ignored);
  if (is_one && fs::is_directory(path, ignored)) return {path};
  throw InputError("{} is no checkpoint, and holds none", quote(argument));
}

at::ScalarType scalar_type_of(SaveType type) {
  return type == SaveType::Fp32 ? at::kFloat : type == SaveType::Fp16 ? at::kHalf : at::kBFloat16;
}

}  // namespace caravan::run
