// Runs a grid on one CPU thread. A fiber runs until it must wait, and a warp until all its fibers must, so
// lanes and warps drift as far apart as CUDA allows. A missing barrier then shows in one lane order or the other.
// A collective that the named lanes do not all reach alike fails the launch.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <memory>
#include <numeric>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
char* launch_memory;

// What tests set and read through ctypes: `State` in __init__.py.
struct State {
  int64_t descending, driver, has_image, failing_launch, launches, waits, device, stream, major, shared_bytes;
  int64_t faulty_mma, idle_launch;
};
extern "C" {
__attribute__((visibility("default"))) State simt_state;
}

namespace simt {
namespace {

constexpr int kMaxThreads = 1024, kStackBytes = 1 << 16;

struct Copy {
  void* to;
  const void* from;
};

struct Fiber {
  enum { kReady, kInCollective, kAtBarrier, kDone } status;
  jmp_buf context;
  std::unique_ptr<char[]> stack;
  Collective kind;
  unsigned mask;
  int from;
  uint64_t value, result;
  int products;                // its calls of mma
  std::vector<Copy> copies;    // that are under way
  std::vector<size_t> groups;  // how many of them each commit holds
};

Fiber fibers[kMaxThreads];
jmp_buf scheduler;
const std::function<void()>* current_kernel;
bool misused, any_flag;

// The launches and memsets that tests/ops/replay.py has recorded.
std::vector<std::function<cudaError_t()>> tape;
bool recording;

cudaError_t enqueue(const std::function<cudaError_t()>& work) {
  if (recording) tape.push_back(work);
  return work();
}

// The first stream that is used is recorded, and any other is an error.
bool is_same_stream(cudaStream_t stream) {
  if (simt_state.stream == -1) simt_state.stream = reinterpret_cast<intptr_t>(stream);
  return simt_state.stream == reinterpret_cast<intptr_t>(stream);
}

// _longjmp rather than swapcontext, which makes a system call at every switch.
void pause() {
  if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.products = 0;
    fiber.groups.clear();
    (*current_kernel)();
    misused |= !fiber.copies.empty();
    fiber.copies.clear();
    fiber.status = Fiber::kDone;
    pause();
  }
}

__attribute__((noinline)) void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[threadIdx.x];
  if (fiber.stack) _longjmp(fiber.context, 1);
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = fiber.stack.get();
  start.uc_stack.ss_size = kStackBytes;
  start.uc_link = nullptr;
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

unsigned in_order(unsigned index, unsigned count) { return simt_state.descending ? count - 1 - index : index; }

void run_warp(unsigned first) {
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned index = 0; index < 32; ++index) {
      const unsigned thread = first + in_order(index, 32);
      if (fibers[thread].status != Fiber::kReady) continue;
      resume(thread);
      moved = true;
    }
  }
}

bool run_block() {
  const unsigned threads = blockDim.x, warps = threads / 32;
  for (;;) {
    for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].status = Fiber::kReady;
    for (unsigned index = 0; index < warps; ++index) run_warp(32 * in_order(index, warps));
    unsigned done = 0, waiting = 0;
    for (unsigned thread = 0; thread < threads; ++thread) {
      done += fibers[thread].status == Fiber::kDone;
      waiting += fibers[thread].status == Fiber::kAtBarrier;
    }
    if (waiting != threads) return done == threads && !misused;
  }
}

}  // namespace

uint64_t meet(Collective kind, unsigned mask, uint64_t value, int from) {
  Fiber &self = fibers[threadIdx.x], *warp = &self - lane();
  misused |= !(mask >> lane() & 1) || !(mask >> from & 1);
  self.status = Fiber::kInCollective;
  self.kind = kind;
  self.mask = mask;
  self.from = from;
  self.value = value;
  bool all_here = true;
  uint64_t ballot = 0, sum = 0;
  for (unsigned left = mask; left != 0 && all_here; left &= left - 1) {
    const Fiber& other = warp[__builtin_ctz(left)];
    all_here = other.status == Fiber::kInCollective && other.mask == mask && other.kind == kind;
    ballot |= (other.value & 1) << __builtin_ctz(left);
    sum += other.value;
  }
  for (unsigned left = mask; left != 0 && all_here; left &= left - 1) {
    Fiber& other = warp[__builtin_ctz(left)];
    other.result = kind == kBallot ? ballot : kind == kSum ? sum : warp[other.from].value;
    other.status = Fiber::kReady;
  }
  pause();
  return self.result;
}

uint32_t to_halves(float low, float high) {
  const auto half = [](float value) -> uint32_t {
    const uint32_t sign = signbit(value) ? 0x8000 : 0;
    if (!(fabsf(value) < 65520.0f)) return sign | (isnan(value) ? 0x7FFF : 0x7C00);
    const int exponent = fabsf(value) < 0x1p-14f ? -14 : ilogbf(value);
    return sign | (((exponent + 14) << 10) + static_cast<int>(rintf(ldexpf(fabsf(value), 10 - exponent))));
  };
  return half(low) | half(high) << 16;
}

static float from_half(uint32_t half) {
  const uint32_t bits = (half & 0x8000) << 16 | (half & 0x7FFF) << 13;
  float value;
  memcpy(&value, &bits, sizeof value);
  return (half & 0x7C00) == 0x7C00 ? NAN : value * 0x1p112f;
}

// mma.m16n8k16. With g = lane / 4 and t = lane % 4, A's registers hold rows g, g + 8, g, g + 8 at columns 2t, 2t,
// 2t + 8, 2t + 8 and the next; B's hold column g at rows 2t, 2t + 8 and the next; C holds rows g and g + 8 at columns
// 2t and 2t + 1. Products are exact, and the sum is cut toward zero, as the tensor cores do not round it.
void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
  static struct {
    float a[16][16], b[8][16];
  } all[kMaxThreads / 32][2];  // in turn, as one lane may begin the next product before another has ended this
  auto& matrices = all[threadIdx.x / 32][fibers[threadIdx.x].products++ % 2];
  const int g = lane() / 4, t = lane() % 4;
  const auto put = [&](float* row, uint32_t halves) {
    row[2 * t] = from_half(halves & 0xFFFF);
    row[2 * t + 1] = from_half(halves >> 16);
  };
  put(matrices.a[g], a0);
  put(matrices.a[g + 8], a1);
  put(matrices.a[g] + 8, a2);
  put(matrices.a[g + 8] + 8, a3);
  put(matrices.b[g], b0);
  put(matrices.b[g] + 8, b1);
  __syncwarp();
  misused |= simt_state.major < 8;
  for (int at = 0; at < 4; ++at) {
    double sum = 0;
    for (int i = 0; i < 16; ++i) sum += matrices.a[g + at / 2 * 8][i] * matrices.b[2 * t + at % 2][i];
    sum = c[at] + (simt_state.faulty_mma ? -sum : sum);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof sum);
    bits &= ~uint64_t{0} << 29;
    memcpy(&sum, &bits, sizeof sum);
    c[at] = static_cast<float>(sum);
  }
}

// A copy spoils its target at once, and arrives as late as it may.
void start_copy(void* to, const void* from) {
  misused |= (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 16 != 0;
  memset(to, 0xFF, 16);
  fibers[threadIdx.x].copies.push_back({to, from});
}

void commit_copies() {
  Fiber& self = fibers[threadIdx.x];
  self.groups.push_back(self.copies.size() - std::accumulate(self.groups.begin(), self.groups.end(), size_t{0}));
}

void await_copies(int pending) {
  Fiber& self = fibers[threadIdx.x];
  for (; static_cast<int>(self.groups.size()) > pending; self.groups.erase(self.groups.begin())) {
    for (size_t at = 0; at < self.groups[0]; ++at) memcpy(self.copies[at].to, self.copies[at].from, 16);
    self.copies.erase(self.copies.begin(), self.copies.begin() + self.groups[0]);
  }
}

// A block's dynamic shared memory ends at a page that cannot be accessed.
char* end_of_shared_memory() {
  constexpr size_t kRoom = 1 << 18;
  static char* const first =
      static_cast<char*>(mmap(nullptr, 2 * kRoom, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  static const int failed = mprotect(first, kRoom, PROT_READ | PROT_WRITE);
  return failed ? nullptr : first + kRoom;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > kMaxThreads || threads % 32 != 0) {
    return cudaErrorInvalidConfiguration;
  }
  if (static_cast<int64_t>(config.dynamicSmemBytes) > simt_state.shared_bytes) return cudaErrorInvalidConfiguration;
  if (++simt_state.launches == simt_state.failing_launch) return cudaErrorLaunchFailure;
  if (!is_same_stream(config.stream)) return cudaErrorInvalidConfiguration;
  current_kernel = &kernel;
  blockDim = config.blockDim;
  gridDim = config.gridDim;
  misused = false;
  launch_memory = end_of_shared_memory() - (config.dynamicSmemBytes + 15) / 16 * 16;
  for (unsigned index = 0; index < blocks; ++index) {
    blockIdx.x = in_order(index, blocks);
    if (simt_state.launches == simt_state.idle_launch && blockIdx.x % 6 == 0) continue;
    memset(launch_memory, 0xFF, config.dynamicSmemBytes);
    if (run_block()) continue;
    for (Fiber& fiber : fibers) fiber.stack.reset();
    return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  return enqueue([=] { return run_grid(config, kernel); });
}

cudaError_t load_kernel(cudaFuncAttributes* attributes) {
  attributes->ptxVersion = static_cast<int>(10 * simt_state.major);
  return simt_state.has_image ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

}  // namespace simt

#pragma GCC visibility push(default)
extern "C" {
void simt_record(int on) { simt::recording = on; }
int simt_recorded() { return static_cast<int>(simt::tape.size()); }
int simt_replay(int index) { return simt::tape.at(index)(); }
}
#pragma GCC visibility pop

void __syncthreads() {
  simt::fibers[threadIdx.x].status = simt::Fiber::kAtBarrier;
  simt::pause();
}

int __syncthreads_or(int flag) {
  simt::any_flag = false;
  __syncthreads();
  simt::any_flag |= flag != 0;
  __syncthreads();
  const bool any = simt::any_flag;
  __syncthreads();
  return any;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return simt::enqueue([=] {
    memset(to, value, bytes);
    return simt::is_same_stream(stream) ? cudaSuccess : cudaErrorInvalidConfiguration;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  memcpy(to, from, bytes);
  return simt::is_same_stream(stream) ? cudaSuccess : cudaErrorInvalidConfiguration;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++simt_state.waits;
  return simt::is_same_stream(stream) ? cudaSuccess : cudaErrorInvalidConfiguration;
}

cudaError_t cudaSetDevice(int device) {
  simt_state.device = device;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = static_cast<int>(simt_state.driver);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = static_cast<int>(which == cudaDevAttrComputeCapabilityMajor ? simt_state.major : simt_state.shared_bytes);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t status) {
  const char* const names[] = {"no error", "invalid configuration", "no kernel image", "launch failure"};
  return names[status];
}
