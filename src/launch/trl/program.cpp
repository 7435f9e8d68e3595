#include <algorithm>

#include "base/spelling.h"
#include "base/text.h"
#include "launch/trl/bindings.h"
#include "launch/trl/job.h"

// Reads a Python program that builds a Trainer.
namespace caravan::launch::trl {
namespace {

using Kind = PythonValue::Kind;
using Place = Bindings::Place;

class Program {
 public:
  Program(const PythonSource& source, const NamedValues& options, Job& job)
      : source_(source), bindings_(source, options), job_(job), values_(job.values) {}

  bool read() {
    const Place trainer = last_call([](std::string_view name) { return name.ends_with("Trainer"); });
    const Place settings = find_settings(trainer);
    const std::string_view trainer_name = trainer.value == nullptr ? "" : bindings_.callee(trainer);
    if (trainer.value != nullptr)
      require_supervised(trainer_name.substr(0, trainer_name.rfind("Trainer")), values_.source());
    if (settings.value == nullptr) {
      if (call_of({"HfArgumentParser", "TrlParser"}).value != nullptr) {
        throw InputError(
            "{} takes its arguments from its command line; give --from the shell script or the YAML that has them",
            quote(values_.source()));
      }
      if (trainer_name != "SFTTrainer") return false;
    }
    job_.has_sft_defaults = settings.value == nullptr || bindings_.callee(settings) == "SFTConfig";
    job_.has_fused_loss = trainer.value == nullptr ? job_.has_sft_defaults : has_fused_loss(trainer_name);
    if (trainer_name == "SFTTrainer" && !job_.has_sft_defaults) values_.set("max_length", {"1024", ""});
    if (settings.value != nullptr) set_all("", settings);
    if (trainer.value != nullptr) read_trainer(trainer);
    read_model(trainer);
    read_spreading();
    read_adapters(trainer);
    if (const Place ranks = constant("RANKS"); ranks.value != nullptr && ranks.value->kind == Kind::Number)
      set("num_processes", ranks);
    return true;
  }

 private:
  template <typename Condition>
  Place last_call(Condition is_wanted) const {
    const auto& calls = bindings_.calls();
    const auto found = std::find_if(calls.rbegin(), calls.rend(),
                                    [&](const Place& call) { return is_wanted(bindings_.callee(call)); });
    return found == calls.rend() ? Place() : *found;
  }

  Place call_of(std::initializer_list<std::string_view> names) const {
    return last_call([&](std::string_view name) { return is_among(name, names); });
  }

  bool is_call_of(const Place& place, std::initializer_list<std::string_view> names) const {
    return place.value != nullptr && place.value->kind == Kind::Call && is_among(bindings_.callee(place), names);
  }

  Place followed_argument(const Place& call, std::string_view key, std::optional<std::size_t> position = {}) {
    const Place argument = call.value == nullptr ? Place() : bindings_.argument(call, key, position);
    return argument.value == nullptr ? argument : bindings_.followed(argument);
  }

  Place constant(std::string_view name) const {
    const auto found = std::ranges::find(source_.statements, name, &PythonStatement::target);
    return found == source_.statements.end() ? Place() : Place{&found->value, nullptr, &*found};
  }

  Place find_settings(const Place& trainer) {
    const std::initializer_list<std::string_view> kinds{"SFTConfig", "Seq2SeqTrainingArguments", "TrainingArguments"};
    if (const Place passed = followed_argument(trainer, "args", 1); is_call_of(passed, kinds)) return passed;
    const Place last = call_of(kinds);
    const auto is_other = [&](const Place& call) { return call.value != last.value && is_call_of(call, kinds); };
    if (std::ranges::any_of(bindings_.calls(), is_other))
      values_.doubt_text(fmt::format("all but the last {}", bindings_.callee(last)));
    return last;
  }

  bool has_fused_loss(std::string_view trainer) const {
    if (trainer == "SFTTrainer") return true;
    const auto takes_plain_loss = [](const Place& call) {
      return is_among(call.value->text, {"Trainer.compute_loss", "transformers.Trainer.compute_loss"});
    };
    return job_.has_sft_defaults && trainer != "Trainer" && std::ranges::none_of(bindings_.calls(), takes_plain_loss);
  }

  std::optional<std::string> text_of(const Place& place, int depth = 0) {
    const PythonValue& value = *place.value;
    switch (value.kind) {
      case Kind::None: return "None";
      case Kind::Boolean: return value.number != 0 ? "true" : "false";
      case Kind::Number: return fmt::format("{}", value.number);
      case Kind::Text: return value.text;
      case Kind::Name:
        return is_among(value.text, {"torch.bfloat16", "torch.float16", "torch.float32", "torch.uint8"})
                   ? std::optional(std::string(value.last_name()))
                   : std::nullopt;
      case Kind::List: break;
      default: return std::nullopt;
    }
    std::vector<std::string> items;
    for (const PythonValue& item : value.items) {
      const auto text = depth == 0 ? text_of(bindings_.followed(place.at(item)), 1) : std::nullopt;
      if (!text) return std::nullopt;
      items.push_back(*text);
    }
    return join(items, ",");
  }

  void set(const std::string& name, const Place& written, int depth = 0) {
    const Place place = bindings_.followed(written);
    const PythonValue& value = *place.value;
    const bool is_table =
        value.kind == Kind::Dict || is_call_of(place, {"AcceleratorConfig", "BitsAndBytesConfig", "ParallelismConfig"});
    if (is_table && depth < kMaxNesting) return set_all(name, place, depth + 1);
    if (value.kind == Kind::Call && value.text == "json.loads" && value.items.size() == 1 &&
        value.items.front().kind == Kind::Text)
      return values_.set_json(
          name, Field::parse_json(value.items.front().text, fmt::format("{} in {}", name, values_.source())));
    values_.set(name, {text_of(place), fmt::format("{}={}", name, written.value->source)});
  }

  void set(const std::string& name, const Bindings::Keyword& keyword, int depth = 0) {
    if (keyword.key == "**") return values_.doubt_text("**" + keyword.place.value->source);
    if (keyword.is_sure) return set(name, keyword.place, depth);
    values_.set(name, {std::nullopt, fmt::format("{}={}", name, keyword.place.value->source)});
  }

  void set_all(const std::string& section, const Place& place, int depth = 0) {
    for (const Bindings::Keyword& keyword : bindings_.keywords(place))
      set(dotted(section, keyword.key), keyword, depth);
  }

  void read_trainer(const Place& trainer) {
    for (const Bindings::Keyword& keyword : bindings_.keywords(trainer)) {
      if (keyword.key == "quantization_config") {
        set("model_init_kwargs.quantization_config", keyword);
      } else if (is_among(keyword.key,
                          {"**", "compute_loss_func", "max_seq_length", "optimizer_cls_and_kwargs", "optimizers"})) {
        set(keyword.key, keyword);
      }
    }
  }

  static bool loads_model(const Place& call) {
    const std::string& name = call.value->text;
    return call.value->kind == Kind::Call && name.ends_with(".from_pretrained") &&
           (name.find("LM") != std::string::npos || name.find("AutoModel") != std::string::npos ||
            name.find("LanguageModel") != std::string::npos || name.find("Generation.") != std::string::npos);
  }

  void read_model(const Place& trainer) {
    Place model = followed_argument(trainer, "model", 0);
    const auto& calls = bindings_.calls();
    if (model.value == nullptr || (model.value->kind != Kind::Text && !loads_model(model))) {
      if (const auto first = std::ranges::find_if(calls, loads_model); first != calls.end()) model = *first;
    }
    if (model.value != nullptr && loads_model(model)) {
      job_.is_loaded_by_trl = false;
      for (const Bindings::Keyword& keyword : bindings_.keywords(model)) {
        if (keyword.key.find('.') == std::string::npos) set("model_init_kwargs." + keyword.key, keyword);
      }
      const Place by_name = followed_argument(model, "model_name");
      model = by_name.value != nullptr ? by_name : followed_argument(model, "pretrained_model_name_or_path", 0);
    }
    if (model.value != nullptr && model.value->kind == Kind::Text) {
      set("model_name_or_path", model);
    } else {
      read_planned_model();
    }

    const auto dequantizes = [](const Place& call) { return call.value->keyword("dequantize") != nullptr; };
    if (std::ranges::any_of(calls, dequantizes) && call_of({"BitsAndBytesConfig"}).value == nullptr)
      values_.pass_over("model_init_kwargs.quantization_config");
    if (const Place enable = call_of({"activation_checkpointing_enable", "gradient_checkpointing_enable"});
        enable.value != nullptr) {
      const auto is_on = enable.statement->is_conditional ? std::nullopt : std::optional<std::string>("true");
      values_.set("activation_checkpointing", {is_on, enable.value->source});
    }
  }

  /// `caravan.torch.parallelize`, which may load the model too.
  void read_spreading() {
    const Place call = call_of({"parallelize"});
    if (call.value == nullptr) return;
    job_.is_loaded_by_trl = false;
    values_.set("parallelize.ep", {std::nullopt, "parallelize without ep"});
    if (const Place ep = bindings_.argument(call, "ep", 1); ep.value != nullptr) set("parallelize.ep", ep);
    for (const Bindings::Keyword& keyword : bindings_.keywords(call)) {
      if (is_among(keyword.key, {"balance", "cluster", "ep", "model", "mp_policy", "tokens"})) continue;
      set((keyword.key == "reshard_after_forward" ? "parallelize." : "model_init_kwargs.") + keyword.key, keyword);
    }
    const Place model = followed_argument(call, "model", 0);
    if (model.value != nullptr && model.value->kind == Kind::Text) set("model_name_or_path", model);
  }

  /// Our own script names it, where it has no weights to name.
  void read_planned_model() {
    const Place name = constant("PLANNED_MODEL");
    const Place fields = constant("PLANNED_CONFIG");
    if (name.value == nullptr) return;
    if (fields.value == nullptr) return set("model_name_or_path", name);
    job_.config = {Field::parse_json(fields.value->text, "PLANNED_CONFIG in " + values_.source()),
                   printable(name.value->text), ""};
  }

  void read_adapters(const Place& trainer) {
    Place adapters = followed_argument(trainer, "peft_config");
    const Place wrapping = call_of({"add_adapter", "get_peft_model"});
    if (wrapping.value != nullptr && (adapters.value == nullptr || adapters.value->kind == Kind::None)) {
      // Unsloth takes LoraConfig's arguments directly.
      adapters = wrapping.value->keyword("r") != nullptr
                     ? wrapping
                     : followed_argument(wrapping, "peft_config", bindings_.callee(wrapping) == "add_adapter" ? 0 : 1);
      if (wrapping.statement->is_conditional) values_.doubt_text(wrapping.value->source);
    } else if (trainer.value == nullptr) {
      adapters = call_of({"LoraConfig"});
    }
    if (adapters.value == nullptr || adapters.value->kind == Kind::None) return;
    if (!is_call_of(adapters, {"LoraConfig", "get_peft_model"})) {
      values_.doubt_text("peft_config=" + adapters.value->source);
      adapters = call_of({"LoraConfig"});
      if (adapters.value == nullptr) return;
    }
    values_.set("use_peft", {"true", ""});
    values_.set("lora_r", {"8", ""});
    for (const Bindings::Keyword& keyword : bindings_.keywords(adapters)) {
      if (keyword.key.find('.') == std::string::npos)
        set(keyword.key.starts_with("lora_") ? keyword.key : "lora_" + keyword.key, keyword);
    }
  }

  const PythonSource& source_;
  Bindings bindings_;
  Job& job_;
  NamedValues& values_;
};

}  // namespace

bool read_program(std::string_view text, const NamedValues& options, Job& job) {
  const PythonSource source = read_python(text);
  return Program(source, options, job).read();
}

}  // namespace caravan::launch::trl
