#include "cost/offers/chips.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/presets.h"

namespace caravan::offers {
namespace {

std::vector<Chip> load_chips() {
  std::vector<Chip> chips;
  const Field file = Field::parse_toml(find_preset("offers", "chips").value_or(""), "preset chips");
  for (const Field& entry : file["chips"].items()) {
    Chip& chip = chips.emplace_back();
    for (const Field& name : entry["names"].items()) chip.names.push_back(name.text());
    chip.preset = entry["preset"].text();
    const Field device = with_base(Field::parse_toml("base = '" + chip.preset + "'", file.source()), "accelerators");
    chip.title = device["name"].text();
    chip.skypilot = chip.names.front();
    for (char& letter : chip.skypilot) letter = static_cast<char>(std::toupper(letter));
    chip.skypilot = entry["skypilot"].text(chip.skypilot);
    chip.memory = device["memory"].bytes();
    if (entry["form"].present()) chip.form = entry["form"].choice<Form>();
    chip.node = entry["node"].text("");
    if (entry["link"].present()) chip.link = entry["link"].bandwidth();
    chip.usual = entry["usual"].flag(false);
  }
  return chips;
}

const std::vector<Chip>& all_chips() {
  static const std::vector<Chip> chips = load_chips();
  return chips;
}

/// Lower-case letters and digits, with a space for all else.
std::string plain(std::string_view text) {
  constexpr std::string_view kTimes = "\u00d7";
  std::string words = to_lower(text);
  if (const std::size_t at = words.find(kTimes); at != std::string::npos) words[at] = 'x';
  std::ranges::replace_if(
      words, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
  return words;
}

bool starts_with_digit(std::string_view text) { return !text.empty() && text[0] >= '0' && text[0] <= '9'; }

/// Takes `word` off the front of `text`, whatever spaces stand in it.
bool take(std::string_view& text, std::string_view word) {
  std::string_view rest = text;
  for (const char c : word) {
    rest = trim(rest);
    if (!rest.starts_with(c)) return false;
    rest.remove_prefix(1);
  }
  if (starts_with_digit(rest) && starts_with_digit(word.substr(word.size() - 1))) return false;
  text = trim(rest);
  return true;
}

bool take_any(std::string_view& text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return take(text, word); });
}

std::optional<int> take_number(std::string_view& text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text = trim(text.substr(end - text.data()));
  return number;
}

/// A word that may stand before or after the model.
bool take_detail(std::string_view& text, GpuName& name) {
  if (take_any(text, {"sxm2", "sxm3", "sxm4", "sxm5", "sxm6", "sxm", "hgx", "dgx", "mega"})) {
    name.form = Form::Sxm;
    return true;
  }
  if (take(text, "pcie")) {
    name.form = name.form.value_or(Form::Pcie);
    return true;
  }
  // Bridged pairs of PCIe cards are sold as NVLink too, so that word settles nothing.
  if (take_any(text, {"nvidia", "tesla", "geforce", "amd",     "instinct",  "intel",      "gpus", "gpu",
                      "hbm2e",  "hbm2",  "hbm3e",   "hbm3",    "nvlink",    "nvl72",      "oam",  "tensorcore",
                      "hopper", "node",  "server",  "edition", "blackwell", "generation", "vram"})) {
    return true;
  }
  if (take(text, "nvl")) {
    name.form = Form::Nvl;
    return true;
  }
  std::string_view rest = text;
  const bool times = take(rest, "x");
  const std::optional<int> number = take_number(rest);
  if (!number) return false;
  // In "8 GB200" the letters start the model.
  std::string_view after = rest;
  const bool sized = take_any(after, {"gib", "gb", "g"}) && (!name.model.empty() || !starts_with_digit(after));
  if (times || (!name.count && name.model.empty() && take(rest, "x"))) {
    name.count = number;
  } else if (sized || !name.model.empty()) {
    name.memory = *number * kGiB;
    if (sized) rest = after;
  } else {
    return false;
  }
  text = rest;
  return true;
}

/// The longest, so that an L40S is no L40.
bool take_model(std::string_view& text, GpuName& name) {
  std::string_view shortest = text;
  for (const Chip& chip : all_chips()) {
    for (const std::string& model : chip.names) {
      std::string_view rest = text;
      if (!take(rest, model) || rest.size() >= shortest.size()) continue;
      // Nor is an "A10 GPU" an A10G.
      const bool splits_word = rest.starts_with("pu") || rest.starts_with("xm") || rest.starts_with("erver");
      if (splits_word) continue;
      shortest = rest;
      name.model = model;
    }
  }
  text = shortest;
  return !name.model.empty();
}

/// Sellers give the nominal size, which is up to a tenth above the driver's.
bool is_near(Bytes said, Bytes memory) { return said > 0.92 * memory && said < 1.12 * memory; }

}  // namespace

GpuName parse_gpu_name(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  if (text.size() > kLongest) return {};
  const std::string words = plain(text);
  GpuName name;
  for (std::string_view rest = trim(words); !rest.empty();) {
    if (!(name.model.empty() && take_model(rest, name)) && !take_detail(rest, name)) return {};
  }
  // The driver calls the SXM part "H100 80GB HBM3".
  if (!name.form && name.model == "h100" && name.memory == 80 * kGiB && words.ends_with("hbm3")) name.form = Form::Sxm;
  return name;
}

std::optional<Form> form_in(std::string_view text) {
  const std::string words = plain(text) + ' ';
  const auto has = [&](std::string_view word) { return words.find(word) != std::string::npos; };
  if (has("nvl ") || has("nvlx")) return Form::Nvl;
  if (has("pcie")) return Form::Pcie;
  if (has("sxm") || has("hgx") || has("dgx") || has("nvswitch")) return Form::Sxm;
  return std::nullopt;
}

ChipChoice choose_chip(const GpuName& name, std::optional<Form> form, const std::vector<Bytes>& memories) {
  std::vector<const Chip*> fitting;
  for (const Chip& chip : all_chips()) {
    if (std::ranges::count(chip.names, name.model) > 0) fitting.push_back(&chip);
  }
  const auto narrow = [&](const auto& fits) {
    const bool any = std::ranges::any_of(fitting, fits);
    if (any) std::erase_if(fitting, [&](const Chip* chip) { return !fits(chip); });
    return any;
  };
  const auto narrow_to = [&](Form wanted) {
    return narrow([&](const Chip* chip) {
      return !chip->form || chip->form == wanted || (wanted == Form::Pcie && chip->form == Form::Nvl);
    });
  };
  if (name.memory && !narrow([&](const Chip* chip) { return is_near(*name.memory, chip->memory); })) return {};
  if (fitting.empty() || (name.form && !narrow_to(*name.form))) return {};
  if (form) narrow_to(*form);
  narrow([&](const Chip* chip) {
    return std::ranges::any_of(memories, [&](Bytes memory) { return is_near(memory, chip->memory); });
  });
  if (name.form || form) narrow([&](const Chip* chip) { return chip->form == (name.form ? name.form : form); });
  narrow([](const Chip* chip) { return chip->usual; });

  const Chip& chip = *fitting.front();
  if (fitting.size() == 1) return {&chip, ""};
  const bool one_form = std::ranges::all_of(fitting, [&](const Chip* other) { return other->form == chip.form; });
  if (one_form) return {&chip, "the GPU's memory is not stated: taken as the smaller, " + chip.title};
  return {&chip, "the GPU's variant is not stated: taken as the slowest, " + chip.preset + " on PCIe"};
}

}  // namespace caravan::offers
