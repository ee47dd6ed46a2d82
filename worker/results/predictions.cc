#include "worker/results/predictions.h"

#include <fmt/format.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/scan.h"
#include "base/utf8.h"
#include "core/lists.h"
#include "data/formats/parquet_table.h"
#include "worker/results/named_file.h"

namespace lockstep {
namespace {

using Texts = std::span<const std::string>;
using Scores = std::span<const float>;

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size()) return;
  throw RunError("could not write all scores to standard output");
}

class TextSink {
 public:
  TextSink(const PredictionRequest& request, char delimiter,
           std::function<void(std::string_view)> write)
      : has_header_(request.header), delimiter_(delimiter), write_(std::move(write)) {}

  void begin(const std::vector<std::string>& names) {
    if (!has_header_) return;
    add_cells(names);
    text_.back() = '\n';
  }

  void add(Texts kept, Scores scores) {
    add_cells(kept);
    fmt::format_to(std::back_inserter(text_), "{}{}", fmt::join(scores, {&delimiter_, 1}),
                   delimiter_);
    end_line();
  }

  void add(Texts kept, Texts items) {
    add_cells(kept);
    add_cells(items);
    if (kept.empty() && items.empty()) text_ += delimiter_;
    end_line();
  }

  void finish() { write_(std::exchange(text_, {})); }

 private:
  void end_line() {
    constexpr size_t kWriteBytes = size_t{64} << 10;
    text_.back() = '\n';
    if (text_.size() >= kWriteBytes) finish();
  }

  // Quoted as RFC 4180 says, where they must be.
  void add_cells(Texts cells) {
    for (const std::string& cell : cells) {
      const bool is_quoted = cell.find_first_of({delimiter_, '"', '\n', '\r'}) != kNowhere;
      if (is_quoted) text_ += '"';
      for (const char c : cell) text_.append(c == '"' ? 2 : 1, c);
      if (is_quoted) text_ += '"';
      text_ += delimiter_;
    }
  }

  bool has_header_;
  char delimiter_;
  std::function<void(std::string_view)> write_;
  std::string text_;
};

class ParquetSink {
 public:
  ParquetSink(const PredictionRequest& request, const Descriptor& file) try
      : request_(request), file_(file), module_(load_parquet_module()) {
  } catch (const InputError& error) {
    throw InputError("{} would be a Parquet file, but {}. Or name a .csv file.", request.path,
                     error.what());
  }

  void begin(const std::vector<std::string>& names) {
    naming_file([&] {
      writer_ = module_.create(file_.get(), map_each(names, valid_utf8), request_.kept.size());
    });
  }
  void add(Texts kept, Scores scores) {
    naming_file([&] { writer_->add(kept, scores); });
  }
  void finish() {
    naming_file([&] { writer_->finish(); });
  }

 private:
  void naming_file(const auto& work) const try { work(); } catch (const std::runtime_error& error) {
    throw RunError("cannot write {}: {}", request_.path, error.what());
  }

  const PredictionRequest& request_;
  const Descriptor& file_;
  const ParquetModule& module_;
  std::unique_ptr<ParquetWriter> writer_;
};

// A Paddle program may give more scores than it has labels.
std::vector<std::string> column_names(const Program& program, const PredictionRequest& request,
                                      size_t scores) {
  const std::vector<Target> targets = program.targets();
  std::vector<std::string> names = request.kept;
  for (size_t i = 0; i < scores; ++i) {
    const bool is_named = scores == targets.size() && !targets[i].name.empty();
    std::string name =
        scores == 1 ? "score" : "score_" + (is_named ? targets[i].name : std::to_string(i));
    while (std::ranges::count(names, name) > 0) name += '_';
    names.push_back(name);
  }
  return names;
}

template <typename Sink>
void predict_into(Sink& sink, Scorer& scorer, const PredictionRequest& request) {
  bool has_begun = false;
  const auto begin = [&](size_t scores) {
    if (!std::exchange(has_begun, true))
      sink.begin(column_names(scorer.program(), request, scores));
  };
  scorer.predict([&](Texts kept, Scores scores) {
    begin(scores.size());
    sink.add(kept, scores);
  });
  begin(scorer.program().targets().size());
  sink.finish();
}

}  // namespace

void write_predictions(Scorer& scorer, const PredictionRequest& request) {
  scorer.keep(request.kept);
  if (!scorer.group().leads()) return scorer.predict([](Texts /*kept*/, Scores /*scores*/) {});
  const std::string path = lower_case(request.path);
  if (path.empty()) {
    TextSink sink(request, '\t', print_text);
    try {
      return predict_into(sink, scorer, request);
    } catch (const Error&) {
      // The scores so far show how far it came.
      sink.finish();
      throw;
    }
  }
  write_named_file(request.path, [&](const Descriptor& file) {
    if (path.ends_with(".parquet") || path.ends_with(".pq")) {
      ParquetSink sink(request, file);
      return predict_into(sink, scorer, request);
    }
    TextSink sink(request, path.ends_with(".csv") ? ',' : '\t',
                  [&](std::string_view text) { write_all(file, text, request.path); });
    predict_into(sink, scorer, request);
  });
}

void print_recommendations(Scorer& scorer, const std::vector<std::string>& kept) {
  scorer.keep(kept);
  TextSink sink({}, '\t', print_text);
  scorer.recommend([&](Texts texts, Texts items) { sink.add(texts, items); });
  sink.finish();
}

}  // namespace lockstep
