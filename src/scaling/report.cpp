#include "scaling/report.h"

#include <algorithm>
#include <array>

#include "base/report/chart.h"
#include "base/report/csv.h"
#include "plan/plan_row.h"

namespace caravan::scaling {

static std::string kind_of(int expansion) { return expansion == 1 ? "dense" : fmt::format("8 of {}", 8 * expansion); }

static void list_columns(Columns<Provenance>& columns) {
  columns.name("ScalingLaw", "Where a law comes from, and how far its runs reach.");
  columns.add("name", &Provenance::name);
  columns.add("source", &Provenance::source);
  columns.add("data", &Provenance::data);
  columns.add("fewest_active_parameters", &Provenance::fewest_active);
  columns.add("most_active_parameters", &Provenance::most_active);
  columns.add("most_tokens", &Provenance::most_tokens);
}

static void list_columns(Columns<Rejected>& columns) {
  columns.name("RejectedKind");
  columns.add("experts", [](const Rejected& one) { return one.expansion == 1 ? 0 : 8 * one.expansion; });
  columns.add("reason", &Rejected::reason);
}

namespace {

struct Row {
  const Sizing& sizing;
  const Option& option;

  const estimate::Plan& plan() const { return option.run.plan; }
  std::vector<std::string> beyond() const { return sizing.law->beyond(option.training); }
};

void list_columns(Columns<Row>& columns) {
  columns.name("SizeOption", "The best size of one kind of model.");
  const auto add = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading, [get](const Row& row) { return std::invoke(get, row.option); });
  };
  add("", "Experts", [](const Option& one) { return kind_of(one.shape.expansion); });
  add("parameters", "Parameters", [](const Option& one) { return std::llround(one.training.total); })
      .format(short_count)
      .csv();
  add("active_parameters", "Active", [](const Option& one) { return std::llround(one.training.active); })
      .format(short_count)
      .csv();
  add("experts", "", [](const Option& one) { return one.run.problem.model.experts(); }).csv();
  add("tokens", "Tokens", [](const Option& one) { return one.run.terms->tokens; }).format(short_count).csv();
  add("epochs", "", [](const Option& one) { return std::max(1.0, one.training.tokens / one.training.unique); }).csv();
  add("flops", "", [](const Option& one) { return 6 * one.training.active * one.training.tokens; }).csv();
  add("loss", "Loss", &Option::loss).format([](double loss) { return fmt::format("{:.3f}", loss); }).csv();
  add("loss_range", "", [](const Option& one) { return std::vector{one.lowest_likely, one.highest_likely}; });
  add("", ">Likely",
      [](const Option& one) { return fmt::format("{:.2f} to {:.2f}", one.lowest_likely, one.highest_likely); });
  columns.add("extrapolated", [](const Row& row) { return !row.beyond().empty(); }).csv();
  columns.add("beyond", &Row::beyond);
  add("gpus", "GPUs", [](const Option& one) { return one.run.plan.job.gpus; }).csv();
  add("mfu", "MFU", [](const Option& one) { return one.run.plan.mfu; }).percent(0).csv();
  add("duration_s", "Time", [](const Option& one) { return one.run.forecast.progress.duration; }).csv();
  add("cost_usd", "Training", [](const Option& one) { return one.run.forecast.cost_usd; }).format(dollars).csv();
  add("serving_per_million_tokens_usd", "Serving 1M",
      [](const Option& one) { return one.serving_usd ? std::optional(1e6 * *one.serving_usd) : std::nullopt; })
      .format(dollars)
      .csv();
  add("lifetime_cost_usd", "", &Option::lifetime_usd).csv();
  columns.add("", ">With serving",
              [](const Row& row) { return row.sizing.goal.served_tokens > 0 ? dollars(row.option.lifetime_usd) : ""; });
  columns.add("", "Beyond the law's runs", [](const Row& row) { return join(row.beyond()); });
  add("config", "", [](const Option& one) { return one.shape.json(); });
  add("plan", "", [](const Option& one) { return plan::settled_row(one.run.problem, one.run.plan, one.run.terms); });
}

std::vector<Row> rows_of(const Sizing& sizing) {
  std::vector<Row> rows;
  rows.reserve(sizing.options.size());
  for (const Option& option : sizing.options) rows.push_back({sizing, option});
  return rows;
}

std::vector<std::string> assumptions(const Sizing& sizing) {
  if (sizing.options.empty()) return {};
  const Option& best = sizing.options.front();
  std::vector<std::string> all{
      fmt::format(
          "Losses are on {}, and hold for no other data or tokenizer. Use them to rank, or fit your own (--law).",
          sizing.law->provenance().data),
      fmt::format("The vocabulary has {} (--vocabulary).", counted(best.shape.vocabulary, "token")),
      fmt::format(
          "Serving is in bf16 on full replicas, for prompts of {} and outputs of {}, which both count as tokens.",
          with_commas(kTypicalRequest.prompt), kTypicalRequest.output)};
  if (!published_law(sizing.law->provenance().name))
    all.front() = "The model is trained as the runs of --law were, on their data.";
  if (std::isinf(sizing.goal.unique_tokens)) all.emplace_back("No token is seen twice (--unique-tokens).");
  if (best.training.tokens > 0.99 * kMostEpochs * best.training.unique)
    all.push_back(fmt::format("The run ends after {} epochs, since more would teach nothing; only more data would.",
                              kMostEpochs));
  std::ranges::copy(best.run.terms->assumed, std::back_inserter(all));
  return all;
}

std::string headline(const Row& row) {
  const Option& best = row.option;
  const Training& training = best.training;
  std::string text = best.shape.expansion == 1
                         ? fmt::format("Train a dense model of {} parameters", short_count(training.total))
                         : fmt::format("Train an MoE of {} parameters, {} of them active,", short_count(training.total),
                                       short_count(training.active));
  text += fmt::format(" on {} tokens", short_count(training.tokens));
  if (training.tokens > training.unique) text += fmt::format(" ({:.1f} epochs)", training.tokens / training.unique);
  return text + fmt::format(", for a loss of about {:.3f}.", best.loss);
}

Facts summary(const Row& row) {
  const Option& best = row.option;
  const layout::Job& job = row.plan().job;
  const Provenance& law = row.sizing.law->provenance();
  return {{"Shape", fmt::format("{} layers of {}", best.shape.layers, with_commas(best.shape.hidden))},
          {"Run",
           fmt::format("{} on {} x {} with {}, in steps of {} x {}; {}", to_string(best.run.forecast.progress.duration),
                       with_commas(job.gpus), row.sizing.accelerator, best.run.problem.software.framework.name,
                       with_commas(job.global_batch), with_commas(job.seq), dollars(best.run.forecast.cost_usd))},
          {"Law", fmt::format("{} ({})", law.name, law.source)},
          {"Its runs", fmt::format("{} to {} active parameters, and up to {} tokens", short_count(law.fewest_active),
                                   short_count(law.most_active), short_count(law.most_tokens))}};
}

html::Html chart(const Sizing& sizing) {
  constexpr std::array kStyles{"blue", "green", "orange", "pink", "sky", "red", "wine"};
  const bool shows_cost = sizing.goal.target_loss.has_value();
  const auto point_of = [&](const Option& one) {
    return html::Point{std::log2(one.training.active), shows_cost ? one.lifetime_usd : one.loss};
  };
  html::Axis x{"Active parameters", INFINITY, -INFINITY};
  html::Axis y{shows_cost ? "Cost" : "Loss", INFINITY, -INFINITY};
  for (const Option& option : sizing.options) {
    const html::Point at = point_of(option);
    x.from = std::min(x.from, at.x - 3), x.to = std::max(x.to, at.x + 3);
    y.from = std::min(y.from, at.y * (shows_cost ? 0 : 0.99)),
    y.to = std::max(y.to, at.y * (shows_cost ? 1.5 : 1.03) + 1e-9);
  }
  for (double at = std::ceil(x.from); at < x.to; ++at) x.ticks.push_back({at, short_count(std::exp2(at))});
  for (int tick = 0; tick <= 4; ++tick) {
    const double at = y.from + (y.to - y.from) * tick / 4;
    y.ticks.push_back({at, shows_cost ? dollars(at) : fmt::format("{:.3f}", at)});
  }
  html::Chart drawing(x, y, 280);
  for (std::size_t i = 0; i < sizing.options.size(); ++i) {
    const Option& option = sizing.options[i];
    std::vector<html::Point> points;
    for (const auto& [active, value] : option.curve) {
      if (value >= y.from && value <= y.to) points.push_back({std::log2(active), value});
    }
    if (!points.empty()) drawing.curve(points, kStyles.at(i));
    drawing.dot(point_of(option), 5, kStyles.at(i), kind_of(option.shape.expansion));
    drawing.text(point_of(option), kind_of(option.shape.expansion), html::Anchor::Start, {9, 4});
  }
  return drawing.render(y.title + " against active parameters, for each kind of model");
}

std::string next_steps(const Sizing& sizing) {
  if (!sizing.saved) return "";
  const auto& [folder, row] = *sizing.saved;
  const std::string plan = shell_words({folder + "/plan.json"});
  const PricedRun& run = sizing.options[row].run;
  const std::string& framework = run.problem.software.framework.name;
  const std::string start = framework == "caravan" ? fmt::format("train {} --plan {} --steps {} --data DATA --out RUN",
                                                                 shell_words({folder}), plan, run.forecast.steps)
                                                   : fmt::format("export {} --to {}", plan, framework);
  return fmt::format("Row {} is in {}, as config.json and plan.json. It takes {}:\n  caravan {}", row + 1,
                     printable(folder), counted(run.forecast.steps, "step"), start);
}

}  // namespace

void list_columns(Columns<Sizing>& columns) {
  columns.name("Sizing", "The best size of each kind of model, best first. If there is none, `rejected` says why.");
  columns.add("accelerator", &Sizing::accelerator);
  columns.add("law", [](const Sizing& sizing) { return sizing.law->provenance(); });
  columns.add("options", rows_of);
  columns.add("rejected", &Sizing::rejected);
  columns.add("assumed", assumptions);
}

void compose(Document& document, const Sizing& sizing) {
  const std::vector<Row> rows = rows_of(sizing);
  document.head("size", "What to train on " + sizing.accelerator, "All figures are predicted, not measured.");
  std::vector<std::string> rejected;
  rejected.reserve(sizing.rejected.size());
  for (const auto& [expansion, reason] : sizing.rejected)
    rejected.push_back(fmt::format("Not {}: {}.", kind_of(expansion), reason));
  if (rows.empty()) {
    document.section("options", "No model meets the limits.").list(rejected);
    return;
  }
  document.section("summary", "The best model")
      .untitled_in_text()
      .say(headline(rows.front()))
      .facts(summary(rows.front()));
  if (document.is_page()) {
    document.section("sizes", "Larger and smaller models")
        .note("Each curve has one kind of model within the same limits, if every size ran as efficiently as its dot.")
        .draw(chart(sizing));
  }
  document.section("options", "The best size of each kind (predicted)")
      .table(Table::of(rows).numbered("#", 1).choose(0))
      .list(rejected);
  document.section("assumptions", "Assumed").untitled_in_text().list(assumptions(sizing), "- ");
  document.section("next", "Next").untitled_in_text().say(next_steps(sizing));
}

std::string to_csv(const Sizing& sizing) { return csv_of(rows_of(sizing)); }

}  // namespace caravan::scaling
