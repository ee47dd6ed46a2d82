#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/data/fixture.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

constexpr std::string_view kFields =
    R"(label { name: "click" } dense { name: "unit_price" } sparse { name: "city" rows: 1000003 })";
constexpr std::string_view kClean =
    "click,unit_price,city\n1,2.5,Paris\n0,,Köln\n1,-1200,\n0,1,7\n";

struct Csv : FeedFixture {
  Csv() { use(fmt::format("csv {{}} {}", kFields)); }
};

TEST_CASE_METHOD(Csv, "a CSV file gives its numbers, and the XXH3 hashes of its categories") {
  // The ids are from Python's xxhash: xxh3_64_intdigest(text) % 1000003.
  CHECK(read_text(kClean) ==
        Rows{{{1, 2.5}, {669183}}, {{0, 0}, {936419}}, {{1, -1200}, {778394}}, {{0, 1}, {218222}}});
}

TEST_CASE_METHOD(Csv, "a CSV file as people save it gives the clean file's rows") {
  const std::string clean(kClean);
  const std::string latin = replace_all(clean, "ö", "\xF6");
  const std::string semicolons = replace_all(clean, ",", ";");
  const std::vector<std::string> forms = {
      "\xEF\xBB\xBF" + clean,
      replace_all(clean, "\n", "\r\n"),
      replace_all(clean, "\n", "\r"),
      clean.substr(0, clean.size() - 1),
      replace_all(clean, "\n", "\n\n ,, \n"),
      replace_all(clean, "\n", ",\n"),
      replace_all(clean, ",", " , "),
      replace_all(clean, ",", "\t"),
      replace_all(clean, ",", "|"),
      replace_all(clean, ",", " | "),
      replace_all(clean, ",", " "),
      replace_all(clean, ",", "\1"),
      replace_all(clean, "ö", "o\u0308"),
      "sep=;\n" + replace_all(semicolons, "2.5", "2,5"),
      replace_all(replace_all(semicolons, "2.5", "2,5"), "-1200", "-1.200"),
      replace_all(clean, "-1200", R"("-1,200")"),
      "Clicks in May, by city\nFrom the shop,,\n\n" + clean,
      replace_all(clean, "click,unit_price,city", "CLICK, Unit Price ,City"),
      replace_all(clean, "1,-1200",
                  "\xEF\xBB\xBF"
                  "click,unit_price,city\n1,-1200"),
      utf16(latin),
      utf16(replace_all(latin, "\n", "\r\n"), true),
      gzip(clean),
      gzip(clean.substr(0, 30)) + gzip(clean.substr(30)),
      gzip(clean) + std::string(100'000, '\0'),
      std::string("\x5E\x2A\x4D\x18\0\0\0\0", 8) + zstd(clean),
      zstd(clean.substr(0, 30)) + zstd(clean.substr(30)),
      "click,unit_price,city\nTRUE,+25e-1,Paris\nno,NA,Köln\nYes,-1200,NULL\n0.0,true,7.0\n",
      "note,city,click,unit_price\n\"a\"\"\n,b\", \"Paris\" ,\"1\",2.5\n5\" tall,Köln,0,\"\"\n" +
          std::string(",,1,-1200\n,7,0,1\n"),
  };
  const Rows expected = read_text(clean);
  for (size_t i = 0; i < forms.size(); ++i) {
    INFO("form " << i);
    CHECK(read_text(forms[i]) == expected);
  }
}

TEST_CASE_METHOD(Csv, "a bad CSV row is named by file, line and column") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"1,abc,x", R"(rows.txt:6: column "unit_price": "abc" is not a finite number)"},
      {"1,1e39,x", "is not a finite number"},
      {"1,-inf,x", "is not a finite number"},
      {"maybe,1,x", "data.label.positive"},
      {",1,x", "is a missing label"},
      {"1,2", R"(rows.txt:6: the row has 2 fields separated by ',', but there are 3 columns)"},
      {"Total,5,", "rows.txt:6: the row looks like a spreadsheet's total"},
      {"1,2,x,y", "the row has 4 fields"},
      {R"(1,2,"x"y)", "rows.txt:6: text follows a field's closing quote"},
      {"1,2,\"x\n1,2,y", "rows.txt:6: a quote opens a field and never closes"},
  };
  for (const auto& [row, message] : cases) {
    const std::string text = std::string(kClean) + row + "\n";
    CHECK_THAT(refusal_of(text), ContainsSubstring("exit 2") && ContainsSubstring(message));
    CHECK_THAT(refusal_of(gzip(text)), ContainsSubstring(message));
  }
}

TEST_CASE_METHOD(Csv, "a file that cannot give the columns is refused with the cure") {
  CHECK_THAT(refusal_of("click;unit_prize;city\n1;2;x\n"),
             ContainsSubstring(R"(:1: the header has no column "unit_price". Did you mean)"));
  CHECK_THAT(refusal_of("1,2,x\n"), ContainsSubstring("data.csv.columns"));
  CHECK_THAT(refusal_of("click,city,unit_price,city\n"), ContainsSubstring("more than one"));
  CHECK_THAT(refusal_of("PK\x03\x04..."), ContainsSubstring("save it as CSV"));
}

TEST_CASE_METHOD(Csv, "a total row is told from a category of that name") {
  for (const bool predicting : {false, true}) {
    options.labels_optional = predicting;
    CHECK(read_text("city,click,unit_price\nTotal,1,2\nTotal,0,\n").size() == 2);
    for (const char* row : {"Total,16,2", "Grand total:,,2", "AVERAGE,0.4,2", ",Sum,2"}) {
      CHECK_THAT(refusal_of(fmt::format("city,click,unit_price\nOslo,1,2\n{}\n", row)),
                 ContainsSubstring("rows.txt:3: the row looks like a spreadsheet's total"));
    }
  }
  CHECK(read_text("city,unit_price\nTotal,2\n").size() == 1);
  CHECK_THAT(refusal_of("city,note,unit_price\nTotal,,2\n"), ContainsSubstring("total"));
}

TEST_CASE_METHOD(Csv, "a grade of average beside a numeric label is data") {
  use(R"(csv {} label { name: "price" numeric: true } sparse { name: "quality" rows: 9 })");
  CHECK(read_text("quality,price\npoor,700\naverage,1965\nAverage,2.5\n").size() == 3);
  CHECK_THAT(refusal_of("quality,price\npoor,700\nTotal,700\n"), ContainsSubstring("total"));
}

TEST_CASE_METHOD(Csv, "a quote that never closes is not followed past the limit on a row") {
  const std::string text = std::string(kClean) + "1,2,\"" + std::string(17 << 20, 'x');
  CHECK_THAT(refusal_of(text), ContainsSubstring("rows.txt:6: the row here is longer"));
}

TEST_CASE_METHOD(Csv, "two stray quotes swallow no rows") {
  const std::string text = "click,city,unit_price\n1,\"best tv,2\n0,radio,3\n\n0,tv 32\",4\n";
  use(fmt::format("csv {{}} max_bad_rows: 9 {}", kFields));
  CHECK_THAT(refusal_of(text), ContainsSubstring("rows.txt:2: a quoted field runs over lines") &&
                                   ContainsSubstring("csv { quotes: false }"));
  CHECK_THAT(refusal_of(replace_all(text, "radio,3", "radio,3\n,no label,3\n1,one,too,many")),
             ContainsSubstring("rows.txt:2: a quoted field runs over lines"));
  // These lines have as many commas as rows do, but no label.
  CHECK(read_text("click,unit_price,city\n1,2,\"To:\nRome, Lazio, Italy\"\n").size() == 1);

  use(fmt::format("csv {{ quotes: true }} {}", kFields));
  CHECK(read_text(text).size() == 1);
  use(fmt::format("csv {{ quotes: false }} {}", kFields));
  const auto id = [](const char* city) { return static_cast<uint32_t>(hash_of(city) % 1000003); };
  CHECK(read_text(text) ==
        Rows{{{1, 2}, {id("\"best tv")}}, {{0, 3}, {id("radio")}}, {{0, 4}, {id("tv 32\"")}}});
}

TEST_CASE_METHOD(FeedFixture, "a header that comes again in another order is never passed over") {
  use(R"(csv {} max_bad_rows: 9 label { name: "click" positive: "y" } sparse { name: "ad" rows: 9 })");
  CHECK_THAT(refusal_of("click,ad\ny,a\nAd,Click\nb,n\n"),
             ContainsSubstring("rows.txt:3: the header comes again"));
  use(R"(csv {} label { name: "0" } sparse { name: "1" rows: 9 })");
  CHECK(read_text("0,1\n1,0\n").size() == 1);
}

TEST_CASE_METHOD(Csv, "decimal_mark settles a number that reads two ways") {
  for (const char* text :
       {"click;unit_price;city\n1;1.250;x", "click|unit_price|city\n1|1,250|x"}) {
    CHECK_THAT(refusal_of(text), ContainsSubstring("two ways. Set data.csv.decimal_mark"));
  }
  CHECK(read_text("click,unit_price,city\n1,1.250,x").at(0).dense[1] == 1.25);
  // Another number in the file can settle it too.
  CHECK(read_text("click;unit_price;city\n1;1.250;x\n1;0.5;x").at(0).dense[1] == 1.25);
  CHECK(read_text("click;unit_price;city\n1;1,250;x\n1;0,5;x").at(0).dense[1] == 1.25);
  use(fmt::format(R"(csv {{ decimal_mark: "," }} {})", kFields));
  const Rows rows = read_text("click;unit_price;city\n1;1,250;x\n1;1.250;x\n");
  CHECK(rows.at(0).dense[1] == 1.25);
  CHECK(rows.at(1).dense[1] == 1250);
}

TEST_CASE_METHOD(Csv, "N3: a dense value nan is a bad row") {
  const std::string text = std::string(kClean) + "1,nan,x\n";
  CHECK_THAT(refusal_of(text), ContainsSubstring(R"(rows.txt:6: column "unit_price": "nan")"));
  use(fmt::format("csv {{}} {} nan_is_missing: true", kFields));
  CHECK(read_text(text) == read_text(std::string(kClean) + "1,,x\n"));
}

TEST_CASE_METHOD(Csv, "bad rows up to the limit are counted, saved once and skipped") {
  use(fmt::format("csv {{}} {} max_bad_rows: 2", kFields));
  options.epochs = 2;
  options.rejected_path = dir / "rejected.tsv";
  const std::string text = std::string(kClean) + "1,x\ty,z\n1\n";
  const std::string path = add_file("rows.txt", text);
  Ranks ranks = start();
  CHECK(joined(ranks.epoch()).size() == 4);
  CHECK(joined(ranks.epoch()).size() == 4);
  CHECK(ranks.counts().rejected == 4);
  CHECK(ranks.counts().read == 12);
  const std::string saved = read_file(options.rejected_path);
  CHECK(std::ranges::count(saved, '\n') == 2);
  CHECK(std::ranges::count(saved, '\t') == 4);
  CHECK_THAT(saved, ContainsSubstring(path + ":6") && ContainsSubstring(R"("1,x\ty,z")"));
  CHECK_THAT(refusal_of(text + "2\n"),
             ContainsSubstring(":8: ") && ContainsSubstring("than the 2"));
  // Skipping it would lose the rows that it swallowed.
  CHECK_THAT(refusal_of(std::string(kClean) + "1,2,\"x\n1,2,y\n"),
             ContainsSubstring("never closes"));
}

TEST_CASE_METHOD(FeedFixture, "M2: the label's values are reported") {
  use(R"(csv {} label { name: "y" positive: ">50k!" } dense { name: "x" })");
  add_file("a.csv", "y,x\n>50K,1\n<=50K,2\n>50K,3\n");
  Ranks ranks = start();
  for (const Row& row : joined(ranks.epoch())) CHECK(row.dense[0] == 0);
  CHECK(ranks[0].label_values() == std::vector<std::string>{"<=50K", ">50K"});
}

TEST_CASE_METHOD(FeedFixture, "listed columns allow a header, comments and, to predict, no label") {
  use(R"(csv { columns: ["a", "y", "b"] comment: "#" } label { name: "y" }
         dense { name: ["a", "b"] transform: LOG1P })");
  const Rows expected = {{{1, std::log(4.0F), -std::log(8.0F)}}, {{0, 0, std::log(5000.0F)}}};
  CHECK(read_text("3,1,-7\n0,0,4999\n") == expected);
  CHECK(read_text("# it's \"odd\na,y,b\n3,1,-7\n#,\"\n0,0,4999\n") == expected);
  CHECK(read_text("y;b;a\n1;-7;3\n0;4999;0\n") == expected);
  CHECK(read_text("3,1,-7\na,y,b\n0,0,4999\n") == expected);
  CHECK_THAT(refusal_of("3,-7\n0,4999\n"), ContainsSubstring("only be given to `predict`"));
  options.labels_optional = true;
  for (const char* text : {"3,-7\n", "3,?,-7\n", "b,a\n-7,3\n"}) {
    CHECK(read_text(text) == Rows{{{0, std::log(4.0F), -std::log(8.0F)}}});
  }
}

TEST_CASE_METHOD(FeedFixture, "P9: quoted newlines give the same rows on 3 ranks as on 1") {
  use(kNumberedCsv);
  std::string text;
  for (int n = 0; n < 200; ++n) text += fmt::format("1,{0},\"a\n1,{0},\"\"b{0}\n\"\n", n);
  const Rows on_one = read_text(text);
  CHECK(numbers_of(on_one) == count_up(200));
  options.lanes = options.ranks = 3;
  Rows on_three = read_all();
  std::ranges::sort(on_three, {}, &Row::dense);
  CHECK(on_three == on_one);
  CHECK_THAT(refusal_of(text + "x\n"), ContainsSubstring("rows.txt:601: "));
}

TEST_CASE_METHOD(FeedFixture, "Criteo's files are read with and without labels") {
  use("criteo {} dense {} sparse { rows: 1000003 }");
  options.batch_size = 1000;
  options.files = {test_data("criteo/sample.train")};
  const Rows train = read_all();
  REQUIRE(train.size() == 10'000);
  CHECK(train[0].dense == std::vector<float>{0, 1, 1, 5, 0, 1382, 4, 15, 2, 181, 1, 2, 0, 2});
  CHECK(train[0].ids.at(0) == 850693);
  CHECK(train[0].ids.at(25) == 865583);

  options.files = {test_data("criteo/sample.test")};
  CHECK_THAT(refusal(), ContainsSubstring("rows have 39 fields"));
  options.labels_optional = true;
  const Rows unlabelled = read_all();
  REQUIRE(unlabelled.size() == 10'000);
  CHECK(unlabelled[0].dense ==
        std::vector<float>{0, 0, 29, 50, 5, 7260, 437, 1, 4, 14, 0, 1, 0, 6});
}

}  // namespace
}  // namespace lockstep::test
