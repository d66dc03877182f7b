// A parallel loop for the CPU kernels. With GCC on Linux it runs on torch's own OpenMP threads, since a second pool
// would compete with them for the cores.
#pragma once

#include <stdint.h>

#include <functional>

namespace textssl::cpu {

// Calls body(index, worker) for each index below `count`, on up to `threads` threads, where worker < threads
// names the calling thread. Each thread starts on its own stretch of the indices, so that successive loops
// find their data in its cache, and then helps with the others'. An index should be worth a microsecond or more.
// The first exception is rethrown once all threads have stopped.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t index, int worker)>& body);

}  // namespace textssl::cpu
