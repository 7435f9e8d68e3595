#include <unistd.h>

#include <filesystem>

#include "base/fields.h"
#include "base/files.h"
#include "base/line_reader.h"
#include "support.h"

namespace caravan {
namespace {

using namespace std::string_view_literals;

TEST(Units, ReadTheirSuffixes) {
  EXPECT_EQ(parse_count("15T", "x"), 15'000'000'000'000);
  EXPECT_EQ(parse_count("1e9", "x"), 1'000'000'000);
  EXPECT_EQ(parse_count("1.1k", "x"), 1100);
  EXPECT_EQ(parse_bytes("80GiB", "x"), 80 * kGiB);
  EXPECT_EQ(parse_bytes("64 GB", "x").value(), 64e9);
  EXPECT_EQ(parse_bandwidth("400Gb/s", "x").value(), 50e9);
  EXPECT_EQ(parse_seconds("5min", "x").value(), 300);
  EXPECT_EQ(parse_seconds("3d", "x").value(), 259200);
}

TEST(Units, RefuseWhatIsNoQuantity) {
  for (const char* text : {"", "-1", "nan", "inf", "1e400", "12 parsecs", "1,5", "2.5", "9e18T"}) {
    EXPECT_REFUSED(parse_count(text, "--steps"), "--steps is");
  }
  EXPECT_REFUSED(parse_bandwidth("400gb/s", "rate"), "400Gb/s (bits)");
}

TEST(Units, PrintThreeDigits) {
  EXPECT_EQ(to_string(1.5 * kGiB), "1.50 GiB");
  EXPECT_EQ(to_string(Seconds(0.99999)), "1.00 s");
  EXPECT_EQ(to_string(Seconds(7200)), "2.00 h");
  EXPECT_EQ(short_count(671.03e9), "671B");
  EXPECT_EQ(with_commas(-1234567), "-1,234,567");
}

TEST(Text, DecodesToTheSameHoweverItWasSaved) {
  for (const std::string_view saved :
       {"a\xc3\xa9\n"sv, "\xef\xbb\xbf\x61\xc3\xa9\r\n"sv, "a\xe9\r"sv, "\xff\xfe\x61\0\xe9\0\r\0\n\0"sv,
        "\xfe\xff\0a\0\xe9\0\n"sv, "a\0\xe9\0\n\0"sv, "\xff\xfe\0\0a\0\0\0\xe9\0\0\0\n\0\0\0"sv}) {
    EXPECT_EQ(decode_text(saved), "a\xc3\xa9\n");
  }
  EXPECT_EQ(decode_text("\xff\xfe\x3d\xd8\x00\xde"sv), "\xf0\x9f\x98\x80");
}

TEST(Text, AFewBytesOfWindows1252AreNoOtherCodePage) {
  EXPECT_EQ(decode_text("2,50 \x80"), "2,50 €");
  EXPECT_EQ(decode_text("Malm\xf6 \x96 S\xe3o Paulo, 300 \xb5s"), "Malmö – São Paulo, 300 µs");
  EXPECT_EQ(decode_text("\xe9"), "é");
}

TEST(Text, WhatIsNoCharacterNeverPassesAsUtf8) {
  EXPECT_EQ(decode_text("\xff\xfe\x3d\xd8x\0"sv), "\ufffdx");
  EXPECT_EQ(decode_text("\xc0\xaf \xed\xa0\x80 é"), "À¯ í\u00a0€ é");
  EXPECT_EQ(decode_text("\xf4\x90\x80\x80\x81"), "\ufffd\ufffd");
  EXPECT_EQ(quote(std::string(119, 'a') + "éé"), fmt::format("'{}é...'", std::string(119, 'a')));
  EXPECT_EQ(printable("\xc2\x9bJ\x1b é"), "?J? é");
}

std::vector<std::string> lines_of(std::string_view bytes) {
  const std::string path = fmt::format("{}lines-{}", testing::TempDir(), getpid());
  write_text(path, bytes);
  LineReader reader(path);
  std::filesystem::remove(path);
  std::vector<std::string> lines;
  while (const auto line = reader.next()) lines.emplace_back(*line);
  return lines;
}

TEST(Lines, LoseTheirEscapesMarksAndHoles) {
  const std::string after_a_hole = fmt::format("x\n{}y", std::string(LineReader::kMaxLineBytes + 1, '\0'));
  for (const std::string_view saved :
       {"\x1b[1;32mx\x1b(B\x1b[m\r\ny"sv, "\x1b]0;title\ax\n\x1b]8;;link\x1b\\y\x1b]8;;\x1b\\"sv, "\ufeffx\n\ufeffy"sv,
        "\xff\xfe\0\0x\0\0\0\n\0\0\0y\0\0\0"sv, "\xfe\xff\0x\0\n\xfe\xff\0y"sv, std::string_view(after_a_hole)}) {
    EXPECT_THAT(lines_of(saved), testing::ElementsAre("x", "y"));
  }
}

TEST(Fields, DotsAndBracketsInTextAreNoNesting) {
  const std::string many = std::string(100, '.') + std::string(100, '[');
  const std::string text = fmt::format("# {0}\na = '{0}'\nb = \"\\\"{0}\"\nc = '''\n'{0}''''\nd = '{0}'", many);
  EXPECT_EQ(Field::parse_toml(text, "f")["d"].text(), many);
  EXPECT_EQ(Field::parse_json(fmt::format(R"(/* {0} */ {{"a": "{0}"}} // {0})", many), "f")["a"].text(), many);
}

TEST(Fields, ErrorsNameFileFieldValueAndRule) {
  const Field file = Field::parse_json(R"({"a": {"b": [1, 2.5]}})", "f.json");
  EXPECT_REFUSED(file["a"]["b"].items()[1].integer({1, 9}), "f.json: a.b[1] is 2.5, but must be a whole number from 1");
  EXPECT_REFUSED(file["a"]["c"].text(), "f.json: a.c is missing");
}

TEST(Fields, AdviseRemovingQuotesOnlyWhereThatWouldHelp) {
  const Field file = Field::parse_json(R"({"n": "48", "x": "1e-6", "b": "true"})", "f");
  EXPECT_REFUSED(file["n"].integer({1, 99}), "remove the quotes");
  EXPECT_REFUSED(file["x"].number(0, 1), "remove the quotes");
  EXPECT_REFUSED(file["b"].flag(), "remove the quotes");
  EXPECT_THAT([&] { file["b"].number(0, 1); }, testing::ThrowsMessage<InputError>(testing::EndsWith("from 0 to 1")));
}

TEST(Fields, ReadPythonsInfinityButLeaveTextAlone) {
  const Field file = Field::parse_json(R"({"limit": -Infinity, "name": "a \" NaN"})", "f");
  EXPECT_TRUE(file["limit"].is_null());
  EXPECT_EQ(file["name"].text(), "a \" NaN");
}

TEST(Fields, RefuseDeepNesting) {
  EXPECT_REFUSED(Field::parse_json(std::string(100000, '['), "f"), "nested more than");
  EXPECT_REFUSED(Field::parse_json("/* \" */" + std::string(100000, '['), "f"), "nested more than");
  std::string key = "a";
  for (int i = 0; i < 100; ++i) key += ".a";
  EXPECT_REFUSED(Field::parse_toml(key + " = 1", "f"), "nested more than");
}

}  // namespace
}  // namespace caravan
