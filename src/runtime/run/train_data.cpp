#include "runtime/run/train_data.h"

#include <charconv>
#include <cmath>
#include <filesystem>

#include "runtime/run/open_data.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// Nothing if --validation is left out or names paths.
std::optional<double> read_validation_fraction(const std::vector<std::string>& values) {
  if (values.size() != 1) return std::nullopt;
  const std::string& typed = values.front();
  std::string_view number = trim(typed);
  const bool percent = number.ends_with('%');
  if (percent) number.remove_suffix(1);
  double fraction = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), fraction);
  if (error != std::errc() || end != number.end()) return std::nullopt;
  if (percent) fraction /= 100;
  if (fraction > 0 && fraction < 1) return fraction;
  std::error_code ignored;
  if (fs::exists(typed, ignored)) return std::nullopt;
  throw InputError("--validation is {}, but must be a path, or a fraction above 0 and below 1", quote(typed));
}

void set_steps(double epochs, TrainInput& input) {
  constexpr double kRounding = 1e-6;
  const double batches = static_cast<double>(input.data->samples()) / input.run.job.global_batch;
  const double steps = std::max(1.0, std::ceil(epochs * batches - kRounding));
  if (steps > kMaxSteps)
    throw InputError("--epochs {} makes {:g} steps, but the limit is {:g}", epochs, steps, double{kMaxSteps});
  input.run.recipe.steps = static_cast<int>(steps);
}

}  // namespace

void read_data(const std::string& model_folder, TrainInput& input) {
  const train::Run& run = input.run;
  const TrainSettings& given = *input.request;
  if (given.epochs.has_value() == given.steps.has_value()) throw InputError("give either --steps or --epochs");
  const std::optional<double> fraction = read_validation_fraction(given.validation);
  data::Dataset::Options options{.seq = run.job.seq,
                                 .global_batch = run.job.global_batch,
                                 .separate = given.separate_documents,
                                 .validation_fraction = fraction.value_or(0)};
  if (given.shuffle) options.shuffle_seed = run.recipe.seed;
  options.read_ahead = given.read_ahead;
  const data::Tokenizing tokenizing = data::choose_tokenizing(
      given, given.shard_size, model_folder, run.model.vocabulary, Field::parse_json(input.config_json, "MODEL"),
      input.weights ? std::string(input.weights->folder()) : model_folder);
  input.tokenizer = tokenizing.tokenizer.path;

  const std::vector<std::string>& paths = given.data;
  const std::vector<std::string> held_paths = fraction ? std::vector<std::string>{} : given.validation;
  const auto held = data::find_sources(held_paths, {.for_validation = true, .output = input.out});
  const auto sources = data::find_sources(paths, {.held_out = data::files_of(held), .output = input.out});
  data::check_text_column(given, sources);
  std::optional<data::Corpus> validation;
  if (!held.empty()) validation = open_data(data::some_of(held_paths), held, tokenizing, input).corpus;
  OpenData training = open_data(data::some_of(paths), sources, tokenizing, input);
  options.contents = training.contents;
  input.data = std::make_unique<data::Dataset>(std::move(training.corpus), std::move(validation), options);
  for (const std::string& warning : input.data->warnings()) input.warnings.push_back(printable(warning));
  if (given.epochs) set_steps(*given.epochs, input);
}

}  // namespace caravan::run
