#pragma once

#include <functional>
#include <optional>

#include "measure/json.hpp"
#include "measure/report/tables.hpp"
#include "measure/stopwatch.hpp"
#include "tune/lab.hpp"
#include "tune/search.hpp"

namespace strop::tune {

struct Progress {
  double seconds = 0;  ///< so far
  int64_t trials = 0;
  int64_t failed_trials = 0;
  double expected_speed_up = 1;
};
/// "12 s, 140 trials, about 1.08× so far"
std::string to_string(const Progress& progress);

struct TuneOptions {
  std::optional<double> budget;  ///< in seconds. Without it, every candidate is tried.
  double spent = 0;              ///< of it already, as on reading the model
};

struct TuneResult {
  artifact::Artifact artifact;  ///< the untuned one, unless `is_kept`
  std::string model;
  runtime::Device device;
  int threads = 1;
  double before_ms = 0;
  double after_ms = 0;
  bool is_kept = false;
  Progress progress;
  int64_t earlier_trials = 0;
  std::vector<records::Trial> failures;
};

measure::Json::Fields fields_of(const TuneResult& result);
std::vector<measure::Section> sections_of(const TuneResult& result);

/// One tuning of one model. Its batches may be run by its own lab, or by others for like devices.
class Tuner {
 public:
  Tuner(const Job& job, TuneOptions options);

  [[nodiscard]] int threads() const { return result_.threads; }

  /// Nothing once the time for trials is over, or nothing is left to try.
  std::optional<Order> next();
  Outcome run(const Order& order) { return lab_.run(order); }
  /// Stores its trials before it returns. An empty outcome gives the batch back.
  void record(const Batch& batch, const Outcome& outcome);

  [[nodiscard]] const Progress& progress() const { return result_.progress; }

  /// Makes whatever trials are left in its own lab, checks the best, and keeps it if it is faster.
  TuneResult finish(const std::function<void(const Progress&)>& show = {});

 private:
  [[nodiscard]] double elapsed() const { return options_.spent + clock_.seconds(); }
  [[nodiscard]] double seconds_left() const;
  [[nodiscard]] double seconds_to_finish() const;
  std::optional<Order> order_within(double seconds, bool settles);
  Search start_search();
  void store_news();
  void settle();
  void keep(const Choices& choices);

  measure::Stopwatch clock_;
  TuneOptions options_;
  TuneResult result_;
  Lab lab_;
  double build_seconds_;  ///< of the whole model, with its loading
  records::Shelf shelf_;
  Search search_;
};

/// Of the device that a job names, by which labs are alike.
records::Shelf shelf_of(const Job& job, const runtime::Device& device);

}  // namespace strop::tune
