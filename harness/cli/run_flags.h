// What `run` and `nightly` share: how cases are run and checked, in shards and resumably.
#pragma once

#include <memory>

#include "harness/cli/command.h"
#include "harness/results/journal.h"
#include "harness/run/run.h"

namespace lockstep::cli {

/// --golden, --seed, --shard and --resume, and the flags that choose cases.
Flags run_flags(const std::string& usual_suite);

/// Before anything can fail: if this shard dies early, `merge` must not take the one that an
/// earlier run left in its folder.
void outdate_shard(const Arguments& arguments);

/// `options` with the seed, the shard and the goldens.
RunOptions with_run_flags(const Arguments& arguments, RunOptions options);

/// That of --out, if there is one.
std::unique_ptr<Journal> open_journal(const Arguments& arguments, const RunPlan& plan);

/// run_plan(), with a note if some cases were compared with no goldens.
Report run_with_notes(const RunPlan& plan, Journal* journal);

}  // namespace lockstep::cli
