#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "measure/bench.hpp"
#include "tune/answers.hpp"

namespace strop::tune {

/// What to tune, and where.
struct Job {
  import::Source source;
  compile::Options options;  ///< with one target
  std::string device;
  int threads = 0;
  /// The inputs to time. Without it they are made up, at several sizes of any range.
  std::function<std::vector<graph::Tensor>(const std::shared_ptr<const runtime::Model>&)> inputs_for;
  measure::Poll poll;
  Sabotage sabotage;
};

struct Verdict {
  std::optional<Departure> departure;
  double before_ms = 0;  ///< at the largest size
  double after_ms = 0;
  bool is_faster = false;
  bool is_clear = false;  ///< of the noise, at some size
};

/// Times variants of a model beside the untuned one, in an agent of its own, which it replaces if that is
/// lost.
class Lab {
 public:
  explicit Lab(Job job);
  ~Lab();
  Lab(const Lab&) = delete;
  Lab& operator=(const Lab&) = delete;

  [[nodiscard]] Workshop& workshop() { return workshop_; }
  [[nodiscard]] const runtime::Device& device();
  /// Those that a run gets there.
  [[nodiscard]] int threads();
  /// Of one run at each size, the largest first.
  [[nodiscard]] const std::vector<double>& latencies_ms() const { return latencies_ms_; }
  /// Of all those runs together.
  [[nodiscard]] double seconds_of_all_sizes() const;

  /// Of one kernel of each untuned workload. Each size counts as much as the largest.
  std::map<std::string, double> untuned_ms(double seconds);
  /// For each of them, the part of its time that is above its floor.
  std::map<std::string, double> slack(double seconds);

  Outcome run(const Order& order);

  /// Checks its answers, and then compares it with the untuned model from end to end for about `seconds`.
  Verdict judge(const Variant& variant, double seconds);

 private:
  struct Loaded;
  /// The seconds of each group in one run.
  using Times = std::map<GroupId, double>;

  Loaded& base();
  std::unique_ptr<Loaded> load(const Variant& variant, const runtime::Device& device);
  void choose_inputs(const std::shared_ptr<const runtime::Model>& model);
  Times take_turn(Loaded& loaded, size_t size);
  Verdict compare(Loaded& untuned, Loaded& tuned, double seconds);
  Outcome time_batch(const Batch& batch, const std::vector<double>& hopes, double seconds);

  Job job_;
  Workshop workshop_;
  std::vector<std::vector<graph::Tensor>> inputs_;  ///< for each size
  std::vector<std::vector<runtime::TensorView>> views_;
  std::unique_ptr<Loaded> base_;
  std::vector<double> latencies_ms_;
  double start_seconds_ = 0;  ///< that loading the untuned model and its first runs took
  double clock_seconds_ = 0;  ///< that timing adds to each launch of a GPU
};

}  // namespace strop::tune
