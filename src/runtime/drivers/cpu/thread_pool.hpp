#pragma once

#include "runtime/drivers/cpu/job.hpp"

namespace strop::runtime::cpu {

/// Starts the threads for a run of this width, so that the first run does not have to.
void prepare_threads(int threads);

/// Runs the job on at most `threads` threads, of which the caller is one. The job has scratch for that many.
/// A run alone gets them all; beside other runs it gets as many as there are processors left.
void run_job(const Job& job, int threads);

}  // namespace strop::runtime::cpu
