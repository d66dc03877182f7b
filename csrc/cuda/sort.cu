// A stable sort in few launches, which costs little where the codes are nearly in order, as ours mostly are.
//
// It stands in for CUB because a small batch costs what its launches cost. Up to 65,536 codes take 2 launches here.
// Past one block, CUB 3's radix sort queues 4 launches and memsets and 2 more for each byte of the codes, so 10 for
// the edges of 2,500 nodes: as many as both passes of the whole op. Its merge sort queues 2 for each doubling of the
// input. These counts come from CUB's source; the sorts have not been timed against each other.
//
// Blocks sort runs in shared memory. Then each code finds its place among up to 32 runs by binary searches.
#include "launch.cuh"
#include "tile.cuh"

namespace textssl::cuda {
namespace {

constexpr int kRun = 2048, kWays = 32;

struct GivenCodes {
  const int64_t* code;

  TEXTSSL_DEVICE bool begin(const Call& call) const { return !is_refused(call); }

  TEXTSSL_DEVICE int64_t operator()(const Call&, int64_t at) const { return code[at]; }
};

// dst * N + src, or N * N for padding. The ids are not checked yet, so the arithmetic may wrap.
struct EdgeCodes {
  // This is the forward pass's first kernel, so it resets the status.
  TEXTSSL_DEVICE bool begin(const Call& call) const {
    if (thread_number() == 0) *call.saved.status = {true, 0};
    return true;
  }

  TEXTSSL_DEVICE int64_t operator()(const Call& call, int64_t at) const {
    if (call.batch.is_padding(at)) return call.batch.nodes * call.batch.nodes;
    return static_cast<uint64_t>(call.batch.dst[at]) * call.batch.nodes + call.batch.src[at];
  }
};

// Sorts each run of kRun codes by a bitonic network, with a thread for each pair.
//   reads   codes [rows, count]
//   writes  out.code, out.place [rows, count]
template <class Codes>
__global__ void __launch_bounds__(kRun / 2) sort_runs_kernel(Call call, Codes codes, Sorted out, int64_t count) {
  __shared__ int64_t code[kRun];
  __shared__ int16_t place[kRun];
  if (!codes.begin(call) || count == 0) return;
  const int64_t runs = (count + kRun - 1) / kRun, first = blockIdx.x % runs * kRun;
  const int64_t base = blockIdx.x / runs * count + first, size = count - first < kRun ? count - first : kRun;
  const int width = 2 * blockDim.x, thread = threadIdx.x;
  for (int at = thread; at < width; at += blockDim.x) {
    code[at] = at < size ? codes(call, base + at) : INT64_MAX;
    place[at] = static_cast<int16_t>(at);
  }
  __syncthreads();
  const bool falls = code[2 * thread] > code[2 * thread + 1] || (thread > 0 && code[2 * thread - 1] > code[2 * thread]);
  if (__syncthreads_or(falls)) {
    for (int length = 2; length <= width; length *= 2) {
      for (int step = length / 2; step > 0; step /= 2) {
        const int low = 2 * thread - (thread & (step - 1)), high = low + step;
        const int64_t a = code[low], b = code[high];
        const int16_t from_a = place[low], from_b = place[high];
        if ((a > b || (a == b && from_a > from_b)) == ((low & length) == 0)) {
          code[low] = b;
          code[high] = a;
          place[low] = from_b;
          place[high] = from_a;
        }
        __syncthreads();
      }
    }
  }
  for (int at = thread; at < size; at += blockDim.x) {
    out.code[base + at] = code[at];
    out.place[base + at] = first + place[at];
  }
}

// A block's codes lie in one run, so it can see at once whether the runs to be merged follow each other already.
//   reads   in.code, in.place [rows, count], sorted in runs of `run`
//   writes  out.code, out.place [rows, count], sorted in runs of kWays * run
__global__ void __launch_bounds__(kBlock) merge_kernel(Call call, Sorted in, Sorted out, int64_t count, int64_t run) {
  if (is_refused(call)) return;
  const int64_t blocks = (count + kBlock - 1) / kBlock, base = blockIdx.x / blocks * count;
  const int64_t at = blockIdx.x % blocks * kBlock + threadIdx.x, own = at & -run, begin = at & -(run * kWays);
  const int64_t end = count - begin < run * kWays ? count : begin + run * kWays, seam = begin + (threadIdx.x + 1) * run;
  const bool overlap = __syncthreads_or(seam < end && in.code[base + seam - 1] > in.code[base + seam]);
  if (at >= count) return;
  const int64_t number = base + at, code = in.code[number];
  int64_t target = overlap ? number - own + begin : number;
  for (int64_t first = begin; overlap && first < end; first += run) {
    if (first == own) continue;
    const int64_t *other = in.code + base + first, size = end - first < run ? end - first : run;
    const auto precedes = [&](int64_t index) { return first < own ? other[index] <= code : other[index] < code; };
    target += precedes(size - 1) ? size : precedes(0) ? count_while(size, precedes) : 0;
  }
  out.code[target] = code;
  out.place[target] = in.place[number];
}

template <class Codes>
void sort(const Call& call, Codes codes, Sorted result, int64_t rows, int64_t count) {
  int merges = 0, threads = 32;
  for (int64_t run = kRun; run < count; run *= kWays) ++merges;
  while (2 * threads < count && 2 * threads < kRun) threads *= 2;
  const Sorted buffers[] = {result, call.spare};
  const int64_t runs = count > 0 ? rows * ((count + kRun - 1) / kRun) : 1;  // Codes::begin must run
  launch_blocks(sort_runs_kernel<Codes>, runs, threads, call, codes, buffers[merges % 2], count);
  for (int64_t run = kRun; merges > 0; run *= kWays, --merges) {
    launch_blocks(merge_kernel, rows * ((count + kBlock - 1) / kBlock), kBlock, call, buffers[merges % 2],
                  buffers[(merges - 1) % 2], count, run);
  }
}

}  // namespace

void sort_rows(const Call& call, Sorted result, int64_t rows, int64_t count) {
  sort(call, GivenCodes{result.code}, result, rows, count);
}

void sort_existing(const Call& call) {
  sort(call, EdgeCodes{}, {call.existing, call.saved.order}, 1, call.batch.edges);
}

}  // namespace textssl::cuda
