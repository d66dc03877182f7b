// Keeps OpenMP's threads from spinning while other programs need the cores.
//
// Between two parallel loops, libgomp's threads spin for milliseconds. On an idle machine that saves waking them. On a
// busy one, each loop waits for a thread that has lost its core to another's spinning, and a step takes ten times as
// long. The wait policy is read once, as the library loads, but libgomp also all but stops spinning while it has more
// threads than the machine has cores. So a watcher keeps that many sleeping threads for as long as the machine is busy.
// The loops' own teams stay as they are, and so do their results.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace textssl::cpu {

class CoreSharing {
 public:
  // Watches until `close`, while the caller runs one parallel loop after another on `threads` threads.
  explicit CoreSharing(int threads);
  ~CoreSharing() { close(); }
  void close();

 private:
  void watch(int threads);
  bool stays_open_for(std::chrono::milliseconds time);

  std::mutex mutex_;
  std::condition_variable closing_;
  bool closed_ = false;
  std::thread watcher_;
};

}  // namespace textssl::cpu
