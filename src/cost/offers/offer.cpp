#include "cost/offers/offer.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>

#include "base/files.h"
#include "base/presets.h"
#include "cost/offers/catalog_builder.h"
#include "cost/offers/currencies.h"

namespace caravan::offers {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxCatalogBytes = std::size_t{96} << 20U;
constexpr std::size_t kMaxRows = 500'000;
constexpr std::size_t kMaxColumns = 1'000;
constexpr std::size_t kMaxCellBytes = 10'000;
/// Enough for catalogs/v8/aws/vms.csv.
constexpr int kMaxDepth = 3;
constexpr std::chrono::sys_days kDayOfExamples = std::chrono::year(2026) / 5 / 20;
constexpr std::string_view kLacksColumns =
    "lacks one of the columns InstanceType, AcceleratorName, AcceleratorCount and Price";

/// A table leaves comments out. One at the top that names another currency must count, so it becomes a title.
void keep_comments_on_currency(std::string& text) {
  for (std::size_t at = 0, line = 0; at < text.size() && line < kMaxTitleRows; ++line) {
    const std::size_t end = std::min(text.find('\n', at), text.size());
    if (end > at && text[at] != '#') return;
    const Phrase comment(std::string_view(text).substr(at, std::min(end - at, kMaxCellBytes)));
    if (settle_currency({currency_in_prose(comment)}).value_or("USD") != "USD") text[at] = ' ';
    at = end + 1;
  }
}

/// What is done for each row may then look at every heading.
void check_shape(const CsvTable& table) {
  if (table.rows().size() > kMaxRows)
    throw InputError("{} has more than {} rows, the limit for a catalog", table.name(), with_commas(kMaxRows));
  for (const CsvRow& row : table.rows()) {
    if (row.cells.size() > kMaxColumns)
      throw InputError("{} has more than {} cells, the limit for a row", table.where(row), with_commas(kMaxColumns));
    if (std::ranges::any_of(row.cells, [](const std::string& cell) { return cell.size() > kMaxCellBytes; }))
      throw InputError("{} has a cell of more than {} bytes, the limit", table.where(row), with_commas(kMaxCellBytes));
  }
}

CsvTable read_table(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  // Its error names the cause.
  if (!file) return CsvTable::read(path);
  std::string text;
  std::array<char, std::size_t{1} << 16U> block{};
  while (file.read(block.data(), block.size()).gcount() > 0) {
    text.append(block.data(), file.gcount());
    if (text.size() > kMaxCatalogBytes) {
      throw InputError("{} is larger than {} MiB, the limit for a catalog", path, kMaxCatalogBytes >> 20U);
    }
  }
  if (file.bad()) throw InputError("cannot read {}", path);
  text = decode_text(text);
  keep_comments_on_currency(text);
  CsvTable table(text, path);
  check_shape(table);
  return table;
}

bool is_skypilot_name(const fs::path& path) { return to_lower(path.stem().string()).starts_with("vms"); }

/// Of the folder "v8" in v8/aws/vms.csv; 0 if there is none.
int schema_version(const fs::path& file) {
  const std::string name = file.parent_path().parent_path().filename().string();
  const bool is_version = name.size() > 1 && name.size() < 5 && name[0] == 'v' &&
                          name.find_first_not_of("0123456789", 1) == std::string::npos;
  return is_version ? std::stoi(name.substr(1)) : 0;
}

/// SkyPilot keeps a folder for each version that was ever installed. Only each provider's newest catalog counts, and
/// none of the lists of images and quotas beside it.
void drop_superseded(std::vector<fs::path>& files) {
  const auto provider = [](const fs::path& file) {
    return file.parent_path().parent_path().parent_path() / file.parent_path().filename();
  };
  std::map<fs::path, int> newest;
  for (const fs::path& file : files) {
    const int version = schema_version(file);
    if (version > 0 && is_skypilot_name(file)) newest[provider(file)] = std::max(newest[provider(file)], version);
  }
  if (newest.empty()) return;
  std::erase_if(files, [&](const fs::path& file) {
    const int version = schema_version(file);
    return version > 0 && (!is_skypilot_name(file) || version < newest[provider(file)]);
  });
}

void list_tables(const fs::path& folder, int depth, std::vector<fs::path>& files) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) continue;
    std::error_code ignored;
    const std::string extension = to_lower(path.extension().string());
    if (entry->is_directory(ignored) && depth < kMaxDepth) list_tables(path, depth + 1, files);
    if (entry->is_regular_file(ignored) && (extension == ".csv" || extension == ".tsv")) files.push_back(path);
  }
  if (error && depth == 0) throw InputError("cannot read {}: {}", folder.string(), error.message());
}

class Reader {
 public:
  explicit Reader(const ExchangeRates& rates) : rates_(rates) {}

  void read_file(const fs::path& path) {
    if (!is_new(path)) return;
    CsvTable table = read_table(path.string());
    if (read(table)) return;
    if (is_skypilot_name(path)) throw InputError("{} {}", path.string(), kLacksColumns);
    throw InputError(
        "{} is not a SkyPilot catalog, a gpuhunt catalog or a sheet of quotes. A sheet needs a row of headings with a "
        "GPU and a price, such as: provider, gpu, gpus per node, price per node hour",
        path.string());
  }

  void read_folder(const fs::path& folder) {
    std::vector<fs::path> files;
    list_tables(folder, 0, files);
    drop_superseded(files);
    if (files.empty()) throw InputError("{} holds no .csv or .tsv file", folder.string());
    std::ranges::sort(files);
    for (const fs::path& path : files) {
      if (!is_new(path)) continue;
      std::optional<CsvTable> table;
      try {
        table = read_table(path.string());
      } catch (const InputError& error) {
        builder_.warn(fmt::format("not read: {}", printable(error.what())));
        continue;
      }
      const bool beside_catalog =
          !is_skypilot_name(path) && std::ranges::binary_search(files, path.parent_path() / "vms.csv");
      if (read(*table) || beside_catalog) continue;
      builder_.warn(fmt::format("not read: {} {}", printable(path.string()),
                                is_skypilot_name(path) ? kLacksColumns : "has no headings for a GPU and a price"));
    }
  }

  Catalog finish() && { return std::move(builder_).finish(); }

 private:
  bool is_new(const fs::path& path) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    return error || seen_.insert(real).second;
  }

  bool read(CsvTable& table) {
    std::error_code error;
    const fs::path path = fs::absolute(table.name(), error).lexically_normal();
    const std::string folder = path.parent_path().filename().string();
    const std::string stem = path.stem().string();
    // SkyPilot names the folder after the provider, and gpuhunt the file. A copy such as aws.csv keeps its terms.
    if (!read_skypilot(table, find_preset("providers", stem) ? stem : folder, builder_) &&
        !read_gpuhunt(table, is_skypilot_name(path) ? folder : stem, builder_) &&
        !read_quotes(table, "quote", rates_, builder_)) {
      return false;
    }
    const fs::file_time_type written = fs::last_write_time(path, error);
    if (error) return true;
    const std::chrono::duration<double> age = fs::file_time_type::clock::now() - written;
    builder_.catalog().sources.back().age = Seconds(std::max(age.count(), 0.0));
    return true;
  }

  const ExchangeRates& rates_;
  CatalogBuilder builder_;
  std::set<fs::path> seen_;
};

[[noreturn]] void refuse_empty(const Catalog& catalog, const std::vector<std::string>& paths) {
  std::string message = "there is no offer in " + join(paths);
  for (const Catalog::Source& source : catalog.sources) {
    for (const auto& [reason, skipped] : source.skipped) {
      message += fmt::format("; {}: {} ({})", counted(skipped.rows, "row"), reason, skipped.example);
    }
  }
  for (const std::string& warning : catalog.warnings) message += "; " + warning;
  throw InputError("{}", message);
}

}  // namespace

Catalog read_offers(const std::vector<std::string>& paths, const ExchangeRates& rates) {
  Reader reader(rates);
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) {
      reader.read_folder(path);
    } else {
      reader.read_file(path);
    }
  }
  Catalog catalog = std::move(reader).finish();
  if (catalog.offers.empty()) refuse_empty(catalog, paths);
  return catalog;
}

Catalog example_offers() {
  CsvTable table(find_preset("offers", "examples").value_or(""), "built-in examples");
  CatalogBuilder builder;
  read_quotes(table, "example", {}, builder);
  builder.warn("these are example prices of 2026-05-20, not offers; use --refresh, or give your own catalogs");
  Catalog catalog = std::move(builder).finish();
  const std::chrono::duration<double> age = std::chrono::system_clock::now() - kDayOfExamples;
  catalog.sources.back().age = Seconds(std::max(age.count(), 0.0));
  catalog.sources.back().examples = true;
  return catalog;
}

}  // namespace caravan::offers
