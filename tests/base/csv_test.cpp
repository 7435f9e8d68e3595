#include "base/csv.h"

#include "support.h"

namespace caravan {
namespace {

using testing::ElementsAre;

double last_number(std::string_view text, CsvTable::Expected expected = CsvTable::Expected::Any) {
  const CsvTable table(text, "t.csv");
  return table.number(table.rows().back(), 1, "the price", expected);
}

TEST(Csv, KeepsQuotedCellsWholeAndCountsTheirLines) {
  const CsvTable table("# note\n,a, \"b,\"\"c\"\"\nd\",\n,,\n\n,e,f", "t.csv");
  ASSERT_EQ(table.rows().size(), 2);
  EXPECT_THAT(table.rows()[0].cells, ElementsAre("a", "b,\"c\"\nd"));
  EXPECT_EQ(table.where(table.rows()[1]), "t.csv, line 6");
  EXPECT_EQ(table.rows()[1][2], "");
}

TEST(Csv, AStrayQuoteSwallowsNoRow) {
  const CsvTable table("a,\"H100\" SXM,1\nb,19\" rack,\"2,5\"\n\"c\",d,3", "t.csv");
  ASSERT_EQ(table.rows().size(), 3);
  EXPECT_THAT(table.rows()[0].cells, ElementsAre("a", "\"H100\" SXM", "1"));
  EXPECT_THAT(table.rows()[1].cells, ElementsAre("b", "19\" rack", "2,5"));
  EXPECT_REFUSED(CsvTable("a,\"1\nb,\"2\"\nc,3", "t.csv"), "line 1: a quote is never closed");
}

TEST(Csv, FindsTheSeparatorAndTheDecimalMark) {
  for (const char* text : {"a,1234.5", "Prices, net\na;1\nb;1234,5", "a\t1.234,5", "a,\"1,234.5\"", "a|1 234,5",
                           "  a   1.2345e3", "sep=:\na:1'234.5", "a,\"1234,5\""}) {
    EXPECT_EQ(last_number(text), 1234.5) << text;
  }
}

TEST(Csv, OtherCellsDecideAnAmbiguousNumber) {
  EXPECT_EQ(last_number("a;0,5\nb;1.250"), 1250);
  EXPECT_EQ(last_number("a;0.5\nb;1.250"), 1.25);
  EXPECT_EQ(last_number("b;1.250", CsvTable::Expected::Whole), 1250);
  EXPECT_REFUSED(last_number("b;1.250"), "line 1: the price is '1.250', which may mean");
}

TEST(Csv, NamesWhatItRefuses) {
  for (const char* text : {"a,nan", "a,inf", "a,1e999", "a,12x", "a,--1", "a,1.2.3", "a,."}) {
    EXPECT_REFUSED(last_number(text), "must be a number") << text;
  }
  EXPECT_REFUSED(last_number("a;0,5\nb;0,5\nc;0.5"), "same decimal mark");
  EXPECT_REFUSED(last_number("a,1\nb,\"2\nc,3"), "line 2: a quote is never closed");
  EXPECT_REFUSED(last_number("PK\x03\x04"), "save the table as CSV");
  EXPECT_REFUSED(last_number(std::string(CsvTable::kMaxCells + 1, ',')), "4,000,000 cells");
}

}  // namespace
}  // namespace caravan
