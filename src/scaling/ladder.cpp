#include "scaling/ladder.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/csv.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "model/config.h"
#include "run/history.h"
#include "scaling/shape.h"

namespace caravan::scaling {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostRungs = 2000;

/// The columns of a table of runs.
struct Header {
  explicit Header(const CsvRow& row) {
    const auto find = [&](std::initializer_list<std::string_view> names) -> std::optional<std::size_t> {
      for (const std::string_view name : names) {
        for (std::size_t i = 0; i < row.cells.size(); ++i) {
          if (heading_key(row[i]) == name) return i;
        }
      }
      return std::nullopt;
    };
    total = find({"parameters", "totalparameters", "params", "totalparams", "n"});
    active = find({"activeparameters", "activeparams"});
    tokens = find({"tokens", "trainingtokens", "d"});
    unique = find({"uniquetokens"});
    loss = find({"validationloss", "valloss", "evalloss", "loss", "finalloss"});
    data = find({"data", "dataset"});
  }

  std::optional<std::size_t> total;
  std::optional<std::size_t> active;
  std::optional<std::size_t> tokens;
  std::optional<std::size_t> unique;
  std::optional<std::size_t> loss;
  std::optional<std::size_t> data;
};

class Reader {
 public:
  Ladder take() { return std::move(ladder_); }

  void read(const fs::path& path) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) return read_table(CsvTable::read(path));
    if (fs::exists(path / "run.json", ignored)) return read_run(path);
    std::vector<fs::path> runs;
    for (const fs::path& inner : fs::directory_iterator(path, ignored)) {
      if (fs::exists(inner / "run.json", ignored)) runs.push_back(inner);
    }
    if (runs.empty()) throw InputError("--law: {} holds no run of `caravan train`", quote(path.string()));
    std::ranges::sort(runs);
    for (const fs::path& run : runs) read_run(run);
  }

 private:
  void add(const Rung& rung) {
    const std::string& where = rung.where;
    const Training& training = rung.training;
    if (training.active > training.total) throw InputError("{}: more parameters are active than there are", where);
    if (!(rung.loss > 0 && rung.loss < 100))
      throw InputError("{}: the loss is {}, but must be above 0 and below 100", where, rung.loss);
    if (ladder_.rungs.size() == kMostRungs) throw InputError("{}: a law takes at most {} runs", where, kMostRungs);
    ladder_.rungs.push_back(rung);
  }

  void require_same(const std::string& what, const std::string& value, const std::string& where) {
    const auto& [first, first_where] = seen_.try_emplace(what, value, where).first->second;
    if (first != value) {
      throw InputError("{} and {} differ in {}, so their losses cannot be compared; fit a law to each kind apart",
                       first_where, where, what);
    }
  }

  void read_table(const CsvTable& table) {
    const auto& rows = table.rows();
    const auto top = std::ranges::find_if(rows, [](const CsvRow& row) {
      const Header header(row);
      return (header.total || header.active) && header.tokens && header.loss;
    });
    if (top == rows.end())
      throw InputError("{} needs the columns parameters, tokens and loss; and active_parameters for an MoE",
                       table.name());
    const Header header(*top);
    for (auto row = top + 1; row != rows.end(); ++row) {
      if (row->cells == top->cells) continue;
      const std::string where = table.where(*row);
      const auto count = [&](std::optional<std::size_t> column, double fallback) {
        if (!column || ((*row)[*column].empty() && fallback > 0)) return fallback;
        return read_count(table, *row, *column, (*top)[*column]);
      };
      const double total = count(header.total ? header.total : header.active, 0);
      const double active = count(header.active, total);
      if (header.data) require_same("their data", std::string((*row)[*header.data]), where);
      add({{active, total, expansion_of(total / active), count(header.tokens, 0), count(header.unique, INFINITY)},
           table.number(*row, *header.loss, "the loss"),
           where});
    }
  }

  /// As a number, or with a suffix: 1.3B.
  static double read_count(const CsvTable& table, const CsvRow& row, std::size_t column, std::string_view heading) {
    constexpr double kFewest = 2000;
    const std::string what = fmt::format("{}: {}", table.where(row), quote(heading));
    const double count = is_number(row[column]) ? table.number(row, column, heading, CsvTable::Expected::Whole)
                                                : static_cast<double>(parse_count(row[column], what));
    if (count < kFewest || count > 1e16)
      throw InputError("{} is {}, but must be a whole count from 2,000 to 1e16, such as 1300000000 or 1.3B", what,
                       quote(row[column]));
    return count;
  }

  void read_run(const fs::path& folder) {
    const std::string where = quote(folder.string());
    const std::vector<Field> starts =
        Field::parse_json(read_text(folder / "run.json"), folder / "run.json")["starts"].items();
    if (starts.empty() || starts.back()["ending"].text("") != "finished")
      throw InputError("{} has not run to the end of its schedule, so its loss fits no law; finish it, or leave it out",
                       where);
    const Field settings = starts.back()["settings"];
    if (settings["lora"].present()) throw InputError("{} trains adapters, but a law is of pretraining", where);
    const model::Model model = model::load_model(folder / "final");
    const std::int64_t seq = settings["seq"].integer({1, model::kMaxSequence});
    const run::History history = run::read_history(folder / "metrics.jsonl");
    const auto validation = history.validation_loss.stretches();
    if (validation.empty())
      throw InputError("{} has no validation loss; train with --validation, or give its loss in a table", where);
    require_same("their data", starts.back()["data_fingerprint"].text(), where);
    require_same("their vocabulary", std::to_string(model.vocabulary), where);
    require_same("--seq", std::to_string(seq), where);
    ladder_.vocabulary = static_cast<int>(model.vocabulary);
    ladder_.seq = static_cast<int>(seq);
    const double tokens = static_cast<double>(history.last_step * seq) * settings["global_batch"].number(1, 1e9);
    add({training_of(model, tokens), validation.back().mean().value, where});
  }

  Ladder ladder_;
  /// The first value of each thing that all must share, and where it was.
  std::map<std::string, std::pair<std::string, std::string>> seen_;
};

}  // namespace

Ladder read_ladder(const std::vector<std::string>& paths) {
  Reader reader;
  for (const std::string& path : paths) reader.read(path);
  Ladder ladder = reader.take();
  ladder.name =
      printable(paths.size() == 1 ? paths.front() : fmt::format("{} and {} more", paths.front(), paths.size() - 1));
  return ladder;
}

}  // namespace caravan::scaling
