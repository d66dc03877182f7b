#include "sharing.h"

#include <algorithm>
#include <ctime>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace textssl::cpu {

CoreSharing::CoreSharing([[maybe_unused]] int threads) {
#ifdef _OPENMP
  if (threads > 1) watcher_ = std::thread(&CoreSharing::watch, this, threads);
#endif
}

void CoreSharing::close() {
  {
    const std::lock_guard<std::mutex> lock(mutex_);
    closed_ = true;
  }
  closing_.notify_all();
  if (watcher_.joinable()) watcher_.join();
}

bool CoreSharing::stays_open_for(std::chrono::milliseconds time) {
  std::unique_lock<std::mutex> lock(mutex_);
  return !closing_.wait_for(lock, time, [this] { return closed_; });
}

#ifdef _OPENMP
void CoreSharing::watch(int threads) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kLook{50}, kLongestRest{2000};
  constexpr double kMissingCores = 0.35;
  // One slow stretch on a single thread looks like a busy machine too, so the first rest is short.
  for (std::chrono::milliseconds rest = kLook;;) {
    const std::clock_t used = std::clock();
    const Clock::time_point start = Clock::now();
    if (!stays_open_for(kLook)) return;
    // Threads that work or spin use a whole core each, unless they are kept from it.
    const std::chrono::duration<double> passed = Clock::now() - start;
    const double cores = static_cast<double>(std::clock() - used) / CLOCKS_PER_SEC / passed.count();
    if (cores > threads - kMissingCores) {
      rest = kLook;
      continue;
    }
    rest = std::min(3 * rest, kLongestRest);
    // A team's threads sleep until the thread that started them ends.
    std::thread([&] {
#pragma omp parallel num_threads(omp_get_num_procs() + 1)
      {
#pragma omp barrier
      }
      stays_open_for(rest);
    }).join();
  }
}
#endif

}  // namespace textssl::cpu
