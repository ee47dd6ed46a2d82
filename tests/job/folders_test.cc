#include <fmt/core.h>

#include <filesystem>

#include "job/paths.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

struct Folder {
  void add(const std::string& name, std::string_view contents = "") const {
    fs::create_directories((dir / name).parent_path());
    dir.write(name, contents);
  }

  void commit(int version, std::string_view actions) const {
    add(fmt::format("t/_delta_log/{:020}.json", version), actions);
  }

  Names found(const std::string& pattern) const {
    Names names = expand_path(pattern, dir.path());
    for (std::string& name : names) name = fs::path(name).filename();
    return names;
  }

  TempDir dir;
};

TEST_CASE_METHOD(Folder, "a Delta table gives the files that its log holds, by any route") {
  for (const char* name : {"old", "kept", "back", "never"}) add(fmt::format("t/{}.parquet", name));
  add("t/day=a b/new.parquet");
  commit(0, R"({"metaData":{"configuration":{}}}
{"add":{"path":"old.parquet"}}
{"add":{"path":"back.parquet"}}
{"add":{"path":"kept.parquet","deletionVector":null}})");
  commit(1, R"({"remove":{"path":"old.parquet"}}
{"remove":{"path":"back.parquet"}}
{"add":{"path":"day=a%20b/new.parquet"}}
)");
  commit(2, R"({"add":{"path":"back.parquet"}}
{"remove":{"path":"back.parquet"}})");
  const Names live = {"back.parquet", "new.parquet", "kept.parquet"};
  CHECK(found("t") == live);
  CHECK(found(".") == live);
  CHECK(found("t/*.parquet") == Names{"back.parquet", "kept.parquet"});
  CHECK(found("t/day=a b") == Names{"new.parquet"});
  CHECK_THROWS_WITH(found("t/old.parquet"), ContainsSubstring("not part of the table"));
  fs::remove(dir / "t/kept.parquet");
  CHECK_THROWS_WITH(found("t"), ContainsSubstring("kept.parquet, which is not in its folder"));
}

TEST_CASE_METHOD(Folder, "a table whose files do not give its rows is refused by name") {
  using Case = std::tuple<std::string, std::string, std::string>;
  const std::string first = "t/_delta_log/00000000000000000000.json";
  const auto [name, contents, words] = GENERATE_COPY(
      Case{first, R"({"add":{"path":"a.parquet","deletionVector":{"cardinality":1}}})",
           "deletion vectors"},
      Case{first, R"({"metaData":{"configuration":{"delta.columnMapping.mode":"name"}}})",
           "column mapping"},
      Case{first, R"({"protocol":{"readerFeatures":["typeWidening-preview","catalogManaged"]}})",
           "the feature \"catalogManaged\""},
      Case{first, "{}\n{\"add\":{\"pa", "0.json:2: the table's log is damaged"},
      Case{"t/_delta_log/00000000000000000010.json", "{}", "no longer starts at version 0"},
      Case{"t/metadata/v1.metadata.json", "{}", "Iceberg"},
      Case{"t/.hoodie/hoodie.properties", "", "Hudi"});
  add("t/a.parquet");
  add(name, contents);
  CHECK_THROWS_WITH(found("t"), ContainsSubstring(words));
}

TEST_CASE_METHOD(Folder, "a Spark stream gives the files that it committed") {
  for (const char* name : {"t/a.csv", "t/p=1/b.csv", "t/failed.csv"}) add(name);
  add("t/_spark_metadata/9.compact", "v1\n{\"path\":\"file:///elsewhere/a.csv\"}");
  add("t/_spark_metadata/10", "v1\n{\"path\":\"file:///elsewhere/p=1/b.csv\"}");
  CHECK(found("t") == Names{"a.csv", "b.csv"});
}

TEST_CASE_METHOD(Folder, "a folder's backups, half-written files and second copies are not data") {
  for (const char* name : {"t/a.csv", "t/a.csv~", "t/a.csv.bak"}) add(name);
  CHECK(found("t") == Names{"a.csv"});
  add("t/b.csv._COPYING_");
  CHECK_THROWS_WITH(found("t"), ContainsSubstring("still being written"));
  CHECK(files_in(dir / "t").size() == 1);
  CHECK(found("t/b.csv._COPYING_").size() == 1);
  add("t/a.csv.gz");
  CHECK_THROWS_WITH(found("t/a.*"), ContainsSubstring("two copies of one file"));
  CHECK(files_in(dir / "t") == Names{dir / "t/a.csv"});
}

TEST_CASE("a percent sign without two hexadecimal digits stands for itself") {
  CHECK(percent_decoded("a%3Ab%2f") == "a:b/");
  CHECK(percent_decoded("%4z 100% %4") == "%4z 100% %4");
}

TEST_CASE_METHOD(Folder, "a project's own metadata makes it no Iceberg table") {
  for (const char* name : {"t/metadata/clicks.metadata.json", "t/data/a.csv"}) add(name);
  CHECK(found("t/data") == Names{"a.csv"});
}

}  // namespace
}  // namespace lockstep::test
