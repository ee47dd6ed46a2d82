#pragma once

#include <string>

#include "data/events/event_log.h"

namespace lockstep {

// Writes a job that predicts each user's next item, and its files, into a folder that has none of
// them yet. Returns a line for the log.
std::string write_next_item_job(const EventLogRequest& request, const std::string& folder);

}  // namespace lockstep
