#include "launch/megatron/reader.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>
#include <span>

#include "launch/megatron/keys.h"
#include "launch/megatron/stated_model.h"
#include "launch/megatron/stated_settings.h"
#include "launch/shell/script.h"

namespace caravan::launch {
namespace {

using megatron::Key;
using Command = std::vector<ShellWord>;
using Words = std::span<const ShellWord>;

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

bool is_flag(const ShellWord& word) { return word.text.starts_with("--"); }
std::string flag_of(const ShellWord& word) { return word.text.substr(0, word.text.find('=')); }
std::string file_name(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

// The command.

/// No other trainer spells these so.
bool is_megatrons_flag(const ShellWord& word) {
  const std::string flag = flag_of(word);
  return flag == "--micro-batch-size" || flag == "--tensor-model-parallel-size" || flag == "--num-attention-heads" ||
         flag == "--pipeline-model-parallel-size";
}

bool is_program(const ShellWord& word) { return word.text.ends_with(".py") && !is_flag(word); }

struct Invocation {
  /// Up to and with the program.
  Words launcher;
  Words arguments;

  std::string program() const { return launcher.empty() ? "" : file_name(launcher.back().text); }
};

std::optional<Invocation> invocation_in(const Command& command) {
  const auto first = std::ranges::find_if(command, is_megatrons_flag);
  const auto program = std::find_if(std::make_reverse_iterator(first), command.rend(), is_program);
  auto start = program.base();
  if (program == command.rend()) {
    // A variable names the program, so its arguments start at the first that a launcher does not take.
    start = std::ranges::find_if(command, [](const ShellWord& word) {
      return is_flag(word) && !contains_any(word.text, {"node", "master", "rdzv", "standalone", "gpus", "host"});
    });
  }
  const Invocation found{{command.begin(), start}, {start, command.end()}};
  const bool is_tool = contains_any(found.program(), {"convert", "preprocess", "generat", "server", "export"});
  const bool is_started = std::ranges::any_of(found.launcher, [](const ShellWord& word) {
    return contains_any(word.text, {"torchrun", "python", "deepspeed"});
  });
  const bool is_known = is_started && found.program() == "pretrain_gpt.py";
  return !is_tool && (first != command.end() || is_known) ? std::optional(found) : std::nullopt;
}

std::optional<double> whole_number(std::string_view text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional<double>(number) : std::nullopt;
}

/// By the options of torchrun or of deepspeed; 0 if they do not say.
double launched_gpus(Words launcher) {
  double nodes = 1;
  double per_node = 0;
  for (std::size_t at = 0; at + 1 < launcher.size(); ++at) {
    std::string flag = flag_of(launcher[at]);
    const bool is_joined = flag != launcher[at].text;
    const ShellWord& value = launcher[is_joined ? at : at + 1];
    const double count =
        value.varies ? 0 : whole_number(value.text.substr(is_joined ? flag.size() + 1 : 0)).value_or(0);
    std::ranges::replace(flag, '_', '-');
    if (flag == "--nnodes" || flag == "--num-nodes") nodes = count;
    if (flag == "--nproc-per-node" || flag == "--num-gpus") per_node = count;
  }
  return nodes * per_node;
}

// Its arguments.

struct Given {
  /// Empty for a word that may stand for any arguments.
  std::string flag;
  std::vector<std::string> values;
  bool is_certain = true;

  std::string text() const {
    constexpr std::size_t kLongest = 200;
    const std::string all = flag + (flag.empty() || values.empty() ? "" : " ") + join(values, " ");
    return printable(all.size() > kLongest ? all.substr(0, kLongest) + "..." : all);
  }
};

/// The key that a flag sets, and the value that a switch gives it.
struct Meaning {
  std::string key;
  std::string_view value = "True";
};

Meaning meaning_of(const std::string& flag) {
  static const std::map<std::string_view, Meaning> kOthers{
      {"--disable-bias-linear", {"add_bias_linear", "False"}},
      {"--disable-moe-grouped-gemm", {"moe_grouped_gemm", "False"}},
      {"--no-position-embedding", {"add_position_embedding", "False"}},
      {"--recompute-activations", {"recompute_granularity", "selective"}},
      {"--fp8-hybrid", {"fp8", "hybrid"}},
      {"--fp8-format", {"fp8"}},
      {"--fp4-format", {"fp4"}},
      {"--cuda-graph-scope", {"cuda_graph_modules"}},
      {"--encoder-seq-length", {"seq_length"}},
      {"--encoder-num-layers", {"num_layers"}},
      {"--qk-nope-head-dim", {"qk_head_dim"}},
      {"--qk-rope-head-dim", {"qk_pos_emb_head_dim"}}};
  if (const auto other = kOthers.find(flag); other != kOthers.end()) return other->second;
  const bool negates = flag.starts_with("--no-") && flag != "--no-rope-freq";
  std::string key = flag.substr(std::min<std::size_t>(negates ? 5 : 2, flag.size()));
  // Megatron-LM's parser takes no underscores.
  if (contains(key, "_")) return {};
  std::ranges::replace(key, '-', '_');
  return {key, negates ? "False" : "True"};
}

bool is_switch(const Meaning& meaning, Key key) { return key.kind == Key::Kind::Switch || meaning.value != "True"; }

/// Whether a word that is not known is a value of the argument before it, and not more arguments.
bool is_value_of(const Given& given, const ShellWord& word) {
  if (given.flag.empty() || contains_any(to_lower(word.text), {"args", "opts", "option", "flags", "extra", "[@]"}))
    return false;
  const Meaning meaning = meaning_of(given.flag);
  const std::optional<Key> key = megatron::find_key(meaning.key);
  if (key && is_switch(meaning, *key)) return false;
  return given.values.empty() || word.varies || given.flag.ends_with("-path");
}

std::vector<Given> arguments_in(Words words) {
  std::vector<Given> all(1);
  for (const ShellWord& word : words) {
    if (is_flag(word)) {
      all.push_back({flag_of(word)});
      if (contains(word.text, "=")) all.back().values.push_back(word.text.substr(word.text.find('=') + 1));
    } else {
      if (!word.is_known && !is_value_of(all.back(), word)) all.emplace_back();
      all.back().values.push_back(word.text);
    }
    all.back().is_certain &= word.is_known && !word.varies;
  }
  std::erase_if(all, [](const Given& given) { return given.flag.empty() && given.values.empty(); });
  return all;
}

/// Refuses what Megatron-LM's parser would.
void check_values(const std::string& path, const Given& given, const Meaning& meaning, Key key) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) throw InputError("{} has {}, but {} takes {}", quote(path), quote(given.text()), given.flag, what);
  };
  if (is_switch(meaning, key)) return require(given.values.empty(), "no value");
  if (key.kind == Key::Kind::List) return;
  require(given.values.size() == 1, "one value");
  const std::string& value = given.values.front();
  if (key.kind == Key::Kind::Size) require(whole_number(value) > 0, "a whole number above 0");
  if (key.kind == Key::Kind::Count) require(whole_number(value).has_value(), "a whole number");
  if (key.kind != Key::Kind::Number) return;
  double number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  require(error == std::errc() && end == value.data() + value.size(), "a number");
}

class Reader {
 public:
  explicit Reader(const LaunchText& launch) : launch_(launch) {}

  StatedLaunch read(const Invocation& invocation) && {
    const std::vector<Given> arguments = arguments_in(invocation.arguments);
    for (const Given& given : arguments) take(given);
    if (contains_any(invocation.program(), {"bert", "t5", "mamba", "hybrid", "vlm", "_vl", "vision", "retro"})) {
      name_unread(invocation.program());
      is_model_in_doubt_ = true;
    }
    add_size(launched_gpus(invocation.launcher));
    if (stated_.count("num_experts") > 1) name_changed_defaults();
    megatron::add_defaults(stated_);
    // A typed model may have experts and MTP layers that the script only hints at.
    if (!stated_.has("num_experts") &&
        (doubted_.contains("num_experts") || stated_.count("expert_model_parallel_size") > 1)) {
      stated_.set("num_experts", "2");
      is_model_in_doubt_ = true;
    }
    if (doubted_.contains("mtp_num_layers")) stated_.set("mtp_num_layers", "1");
    // Only --no-overlap turns off the pipeline's overlap.
    if (stated_.on("overlap_grad_reduce") && written_.contains("overlap_p2p_communication"))
      name_unread(written_["overlap_p2p_communication"]);
    std::vector<std::string> keys;
    megatron::state_settings(stated_, found_.run, keys);
    add_model(arguments, keys);
    for (const std::string& key : keys) name_unread(written_[key]);
    return std::move(found_);
  }

  void name_unread(const std::string& text) {
    constexpr std::size_t kMost = 200;
    std::vector<std::string>& unread = found_.unread;
    if (!text.empty() && unread.size() < kMost && std::ranges::count(unread, text) == 0) unread.push_back(text);
  }

 private:
  void take(const Given& given) {
    const Meaning meaning = meaning_of(given.flag);
    const std::optional<Key> key = megatron::find_key(meaning.key);
    written_[meaning.key] = given.text();
    if (!key) {
      if (!is_judged_later(given) && !megatron::is_passed_over(given.flag)) name_unread(given.text());
    } else if (!given.is_certain) {
      name_unread(given.text());
      doubted_.insert(meaning.key);
      is_model_in_doubt_ |= key->shapes_model;
    } else {
      check_values(launch_.path, given, meaning, *key);
      stated_.set(meaning.key, is_switch(meaning, *key) ? meaning.value : join(given.values, " "));
    }
  }

  /// Whether these two depart from the price depends on other arguments.
  static bool is_judged_later(const Given& given) {
    return given.flag == "--no-overlap-p2p-communication" || given.flag == "--no-rope-fusion";
  }

  /// A script does not say which release it is for.
  void name_changed_defaults() {
    if (!written_.contains("moe_token_dispatcher_type"))
      name_unread("no --moe-token-dispatcher-type (taken for allgather, the default before 0.21)");
    if (!written_.contains("moe_grouped_gemm"))
      name_unread("no --moe-grouped-gemm (taken for off, the default before 0.21)");
  }

  void add_size(double launched) {
    found_.run.state_count(&plan::ProblemRequest::gpus, launched, {"its launcher's options"});
    const double gpus = launch_.gpus ? *launch_.gpus : launched;
    if (gpus > 0) stated_.set("world_size", fmt::format("{:.0f}", gpus));
    // The default batch is one micro-batch on each data-parallel rank.
    if (!doubted_.empty()) return;
    double batch = gpus * stated_.number("micro_batch_size").value_or(0);
    for (const char* const key :
         {"tensor_model_parallel_size", "context_parallel_size", "pipeline_model_parallel_size"})
      batch /= stated_.number(key).value_or(1);
    if (!stated_.has("global_batch_size"))
      found_.run.other_spellings.push_back({.in_place_of = {"--global-batch-size"}});
    if (batch >= 1) stated_.fill("global_batch_size", fmt::format("{:.0f}", batch));
  }

  /// Where --vocab-size is left out, the tokenizer decides it.
  std::int64_t vocabulary(const std::vector<Given>& arguments, const std::optional<model::Model>& preset) {
    if (const std::int64_t stated = megatron::vocabulary_of(stated_); stated > 0) return stated;
    constexpr std::int64_t kLlama2Vocabulary = 32000;
    const auto type =
        std::ranges::find_if(arguments, [](const Given& given) { return given.flag.ends_with("-tokenizer-type"); });
    const std::string tokenizer = type == arguments.end() ? "" : type->text();
    if (contains(tokenizer, "Llama2")) return kLlama2Vocabulary;
    if (contains(tokenizer, "GPT2BPE") || (tokenizer.empty() && written_.contains("merge_file")))
      return megatron::kGpt2Vocabulary;
    const std::int64_t assumed = preset ? preset->vocabulary : megatron::kGpt2Vocabulary;
    name_unread(fmt::format("{} (taken for {}'s vocabulary of {})", tokenizer.empty() ? "no --vocab-size" : tokenizer,
                            preset ? preset->name : "GPT-2", assumed));
    return assumed;
  }

  void add_model(const std::vector<Given>& arguments, std::vector<std::string>& unread_keys) {
    // Megatron-LM has a fused kernel for latent attention only under YaRN, and for other attention only without it.
    if (!stated_.on("multi_latent_attention") && stated_.text("position_embedding_type") != "yarn")
      unread_keys.emplace_back("rope_fusion");
    const std::string_view obstacle = megatron::undescribed_by(stated_);
    if (!obstacle.empty()) unread_keys.emplace_back(obstacle);
    if (is_model_in_doubt_ || !obstacle.empty() || !megatron::states_shape(stated_)) return;
    const std::optional<std::string> similar = megatron::preset_of_shape(stated_, std::nullopt);
    const auto preset = similar ? std::optional(model::load_model(*similar)) : std::nullopt;
    const std::string text = megatron::describe_model(stated_, vocabulary(arguments, preset), unread_keys);
    model::Config config{.fields = Field::parse_toml(text, "the model in " + launch_.path),
                         .name = printable(std::filesystem::path(launch_.path).stem().string()),
                         .is_description = true};
    if (preset) {
      const model::Model model = model::read_model(config);
      const auto shape = [](const model::Model& one) {
        return std::tie(one.layers, one.vocabulary, one.tied_embeddings);
      };
      if (shape(model) == shape(*preset)) config.name = preset->name;
    }
    found_.config = std::move(config);
  }

  const LaunchText& launch_;
  Statements stated_;
  /// Each argument as it stands, by its key.
  std::map<std::string, std::string> written_;
  /// The keys of those whose values are not known.
  std::set<std::string> doubted_;
  bool is_model_in_doubt_ = false;
  StatedLaunch found_;
};

/// Whether the command reads variables from a file that is not there to set up Python.
bool takes_variables(const Command& command) {
  return command.size() > 1 && (command[0].text == "source" || command[0].text == ".") &&
         !contains_any(command[1].text, {"activate", "conda", "bashrc", "profile"});
}

}  // namespace

std::optional<StatedLaunch> read_megatron(const LaunchText& launch) {
  if (!contains_any(launch.text,
                    {"--micro-batch-size", "-model-parallel-size", "--num-attention-heads", "pretrain_gpt.py"}))
    return std::nullopt;
  const std::vector<Command> commands = commands_of(launch.text);
  std::vector<Invocation> invocations;
  Reader reader(launch);
  for (const Command& command : commands) {
    if (takes_variables(command)) reader.name_unread(Given{command[0].text, {command[1].text}}.text());
    if (const auto invocation = invocation_in(command)) invocations.push_back(*invocation);
  }
  if (invocations.empty()) return std::nullopt;

  // The last one counts, and where the others differ from it is named.
  std::set<std::string> last;
  for (const Given& given : arguments_in(invocations.back().arguments)) last.insert(given.text());
  for (const Invocation& other : std::span(invocations).first(invocations.size() - 1)) {
    for (const Given& given : arguments_in(other.arguments)) {
      if (!last.contains(given.text()) && !megatron::is_passed_over(given.flag)) reader.name_unread(given.text());
    }
  }
  return std::move(reader).read(invocations.back());
}

}  // namespace caravan::launch
