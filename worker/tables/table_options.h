#pragma once

#include "core/tables.h"

namespace lockstep {

class Job;

TableOptions table_options(const Job& job);

}  // namespace lockstep
