#include <memory>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "data/events/next_item_job.h"
#include "data/survey/draft_job.h"

namespace lockstep {

namespace {

struct EventArguments {
  EventLogRequest log;
  std::string folder;

  bool are_given() const { return !(log.user + log.item + log.time + folder).empty(); }
};

void init_from_events(const DraftRequest& request, EventArguments events) {
  if (events.log.user.empty() || events.log.item.empty() || events.folder.empty()) {
    throw InputError("an event log needs --user, --item and --to; give all three");
  }
  if (!request.labels.empty() || !request.positive.empty() ||
      !(request.weight + request.group + request.eval_file).empty()) {
    throw InputError(
        "--label, --positive, --weight, --group and --eval are not for an event log; drop them");
  }
  check_text_options(request.text);
  events.log.files = request.file;
  events.log.max_bad_rows = request.max_bad_rows;
  events.log.text = request.text;
  log_info("{}", write_next_item_job(events.log, events.folder));
}

}  // namespace

Command init_command() {
  auto events = std::make_shared<EventArguments>();
  auto request = std::make_shared<DraftRequest>();
  return {
      "init",
      "Print a working job for a data file, or write one for an event log",
      {{.name = "FILE",
        .value = &request->file,
        .help = "The training rows: a file, a folder or a glob",
        .required = true},
       {.name = "--label",
        .value = &request->labels,
        .help = "A column to predict, or its number from 1 if columns have no names; can be "
                "repeated. Default: label",
        .placeholder = "NAME"},
       {.name = "--positive",
        .value = &request->positive,
        .help = "A positive value of the first label; can be repeated",
        .placeholder = "VALUE"},
       {"--weight", &request->weight, "The column with each row's weight", "NAME"},
       {"--group", &request->group, "The column that groups rows, for AUC by group", "NAME"},
       {.name = "--eval",
        .value = &request->eval_file,
        .help = "Held-out rows",
        .placeholder = "FILE"},
       {"--user", &events->log.user, "For an event log: the column that names the user", "NAME"},
       {"--item", &events->log.item, "For an event log: the column that names the item", "NAME"},
       {"--time", &events->log.time,
        "For an event log: the column with the time. Default: the rows are in order", "NAME"},
       {"--to", &events->folder, "For an event log: the folder for the job and its files", "DIR"},
       {.name = "--max-bad-rows",
        .value = &request->max_bad_rows,
        .help = "Bad rows to skip in each epoch. Default: twice those found, if they are few; none "
                "in an event log",
        .placeholder = "N",
        .minimum = 0},
       {"--encoding", &request->text.encoding,
        "The text encoding, as iconv names it. Default: UTF-8, or else a guess", "NAME"},
       {"--delimiter", &request->text.delimiter, "The field delimiter. Default: detected", "TEXT"},
       {"--pipe-command", &request->text.pipe_command,
        "A shell filter that turns each file into text, such as 'lzop -d'", "COMMAND"}},
      [request, events] {
        if (events->are_given()) {
          init_from_events(*request, *events);
        } else {
          fmt::print("{}", draft_job(*request));
        }
        return ExitStatus::kDone;
      }};
}

}  // namespace lockstep
