#include "base/settings.h"

#include <gmock/gmock.h>

#include "base/fields.h"
#include "base/report/csv.h"
#include "base/report/document.h"
#include "base/report/setting_columns.h"
#include "support.h"

namespace caravan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

enum class Colour { Red, Green };
constexpr auto names(Colour /*tag*/) { return std::to_array<std::string_view>({"red", "green"}); }

struct Sample {
  int count = 3;
  std::optional<double> share;
  Seconds wait{600};
  Bytes size = kGiB;
  Colour colour = Colour::Red;
  std::vector<int> parts;
  bool overlap = true;
  bool shuffle = true;
  std::string note;

  bool operator==(const Sample&) const = default;
};

void list_settings(Settings& settings, Sample& sample) {
  settings.add("--count", sample.count, "N", "How many").range(1, 9000);
  settings.add("--share", sample.share, "X", "Of them").range(0, 1).needs("--count");
  settings.add("--wait", sample.wait, "TIME", "For them").positive();
  settings.add("--size", sample.size, "SIZE", "Of each").excludes("--wait");
  settings.add("--colour", sample.colour, "NAME", "{}");
  settings.add("--parts", sample.parts, "LIST", "Such as 1,2");
  settings.add("--[no-]overlap", sample.overlap, "", "Them");
  settings.add("--no-shuffle", sample.shuffle, "", "Keep their order");
  settings.add("--note", sample.note, "TEXT", "On them").newly_stored();
}

void list_columns(Columns<Sample>& columns) { add_settings(columns); }

Partial<Sample> typed(std::string_view flags) {
  Partial<Sample> sample;
  Settings settings(sample);
  settings.parse_flags(flags, "sample");
  settings.check();
  return sample;
}

constexpr std::string_view kAll =
    "--count 2k --share 0.1 --wait 1.5h --colour GREEN --parts 4,5 --no-overlap --no-shuffle --note x";

TEST(Settings, FillTheirFieldsAndKnowWhichWereGiven) {
  const Partial<Sample> sample = typed(kAll);
  EXPECT_EQ(*sample, (Sample{2000, 0.1, Seconds(5400), kGiB, Colour::Green, {4, 5}, false, false, "x"}));
  EXPECT_TRUE(sample.has(&Sample::shuffle));
  EXPECT_FALSE(sample.has(&Sample::size));
  EXPECT_EQ(typed("--count 3")[&Sample::count], 3);
  EXPECT_EQ(typed("--overlap")[&Sample::count], std::nullopt);
}

TEST(Settings, RefuseWithTheFlagAndTheRule) {
  EXPECT_REFUSED(typed("--count 0"), "--count is 0, but must be from 1 to 9,000");
  EXPECT_REFUSED(typed("--count 1 --share nan"), "--share is 'nan', but must be a number from 0 to 1");
  EXPECT_REFUSED(typed("--wait 0s"), "must be above zero");
  EXPECT_REFUSED(typed("--colour blue"), "must be one of: red, green");
  for (const char* const list : {"--parts 1,,2", "--parts 1,", "--parts="})
    EXPECT_REFUSED(typed(list), "no empty item");
  EXPECT_REFUSED(typed("--share 1"), "--share needs --count");
  EXPECT_REFUSED(typed("--size 1 --wait 1"), "give either --wait or --size");
  EXPECT_REFUSED(typed("--overlap --no-overlap"), "contradict each other");
  EXPECT_REFUSED(typed("--cuont 1"), "did you mean '--count'");
}

TEST(Settings, ShowTheDefaultThatTheFieldHas) {
  Sample sample;
  std::vector<std::string> help;
  for (const Setting& setting : Settings(sample)) help.push_back(setting.full_help());
  EXPECT_THAT(help, ElementsAre("How many (3)", "Of them", "For them (10min)", "Of each (1GiB)", "red or green (red)",
                                "Such as 1,2", "Them (on)", "Keep their order", "On them"));
}

TEST(Settings, ComeBackFromTheirWordsAndFromAFile) {
  for (const std::string_view flags :
       {kAll, std::string_view("--size 1234567 --count 1 --share 1e-9"), std::string_view("--wait 7us")}) {
    Partial<Sample> sample = typed(flags);
    EXPECT_EQ(*typed(join(Settings(sample).given_words(), " ")), *sample);
    Sample stored;
    Settings(stored).read(Field::parse_json(to_json(*sample).on_one_line(), "sample.json"));
    EXPECT_EQ(stored, *sample);
  }
}

TEST(Settings, AFileMayLackOnlyWhatIsOptionalOrNew) {
  Sample stored;
  const std::string rest = R"("wait_s": 1, "size_bytes": 2, "colour": "red", "overlap": true, "shuffle": false})";
  Settings(stored).read(Field::parse_json(R"({"count": 7, )" + rest, "old.json"));
  EXPECT_EQ(stored, (Sample{.count = 7, .wait = Seconds(1), .size = Bytes(2), .shuffle = false}));
  EXPECT_REFUSED(Settings(stored).read(Field::parse_json("{" + rest, "old.json")), "count");
}

struct Item {
  std::string name;
  Seconds time;
  std::optional<double> share;
  int rank = 0;
};

void list_columns(Columns<Item>& columns) {
  columns.add("name", "Name", &Item::name).csv();
  columns.add("time_s", "Time", &Item::time).csv();
  columns.add("share", "Share", &Item::share).percent().blank("-").omit_null().csv();
  columns.add("rank", "Rank", &Item::rank).unless_all("0");
}

std::string rendered(const std::vector<Item>& items, Document::Form form) {
  Document document(form);
  document.section("none", "Nothing:").list({});
  document.section().say("Two items.");
  document.section("items", "Items:").table(Table::of(items));
  return document.render();
}

TEST(Columns, GiveEveryForm) {
  const std::vector<Item> items{{"=1+1, <b>", Seconds(0.25), 0.5}, {"b", Seconds(2)}};
  EXPECT_EQ(to_json(items).on_one_line(),
            R"([{"name":"=1+1, <b>","time_s":0.25,"share":0.5,"rank":0},{"name":"b","time_s":2.0,"rank":0}])");
  EXPECT_EQ(csv_of(items), "name,time_s,share\n\"'=1+1, <b>\",0.25,0.5\nb,2,\n");
  EXPECT_EQ(
      rendered(items, Document::Form::Text),
      "Two items.\n\nItems:\n  Name         Time  Share\n  =1+1, <b>  250 ms  50.0%\n  b          2.00 s      -\n");
  const std::string page = rendered(items, Document::Form::Page);
  EXPECT_THAT(page, HasSubstr("=1+1, &lt;b&gt;</td>"));
  EXPECT_THAT(page, HasSubstr("<h2>Items</h2>"));
  EXPECT_THAT(page, Not(HasSubstr("Nothing")));
}

}  // namespace
}  // namespace caravan
