// A block takes 64 rows of one graph and streams its keys through shared memory, 64 columns at a time. A thread sums
// 4 x 4 pairs, so one Philox call serves a row's four, and the 16 threads that share four rows keep their lists.
// This route is always queued, and comes last: it also writes the padding, and the answer to a refused batch.
#include "launch.cuh"
#include "topk_work.cuh"

namespace textssl::cuda {
namespace {

static_assert(kBlock == kSide / 4 * kListLanes && kSide == 4 * kListLanes);
constexpr uint32_t kMostParts = 128;

// The rows of a graph that are streamed. Node numbers are below 2^31, so 32 bits hold them with room for a step.
struct Job {
  uint32_t first, first_key, keys;
  uint32_t count;        // of the rows
  uint32_t parts;        // blocks that share out the columns of a tile of rows
  const uint32_t* rows;  // which they are, or null for all
  float zoom;

  TEXTSSL_DEVICE uint32_t row(uint32_t at) const { return rows ? rows[at] : at; }

  TEXTSSL_DEVICE Code* lists_of(const Work& work, uint32_t at) const {
    return work.partial + (int64_t{first} * work.plan.splits + int64_t{at} * parts) * work.k;
  }
};

// The padding nodes count as graph B, with no columns.
TEXTSSL_DEVICE Job job_of(const Work& work, int64_t graph) {
  const Plan& plan = work.plan;
  const uint32_t first = work.batch.graph_ptr[graph], first_key = work.keys.ptr[graph];
  const uint32_t from_here_on = work.batch.nodes - first;
  if (graph == work.batch.graphs) return {first, first_key, 0, from_here_on, 1, nullptr, 1.0f};
  const uint32_t rows = work.batch.graph_ptr[graph + 1] - first, keys = work.keys.ptr[graph + 1] - first_key;
  Job job{first, first_key, keys, rows, static_cast<uint32_t>(plan.splits), nullptr, work.zoom(graph)};
  const Route route = plan.route(keys);
  if (route == kStreamed) return job;
  job.count = route == kFiltered ? work.left_count[graph] : 0;
  if (job.count == 0) return job;
  // The blocks and the lists of the rows that the filter has finished go to those that it has left.
  job.rows = work.left + first;
  const uint32_t idle = plan.merges ? rows / kSide * plan.splits / ((job.count + kSide - 1) / kSide) : 1;
  const uint32_t parts = idle < keys / kLeastColumns ? idle : keys / kLeastColumns;
  job.parts = parts < 1 ? 1 : parts < kMostParts ? parts : kMostParts;
  return job;
}

// [feature][row / 4]. With the extra Four, the 8 features of 4 rows that a warp stores fall in 32 different banks.
using Staged = Four[kChunkWidth][kSide / 4 + 1];

// Stages `count` rows of `matrix` from feature `start`, with zeros beyond either edge. `row_at` says which rows.
template <class RowAt>
TEXTSSL_DEVICE void stage(Staged& to, const float* matrix, uint32_t count, int64_t width, int64_t start, float zoom,
                          RowAt row_at) {
#pragma unroll
  for (int step = 0; step < kSide * kChunkWidth / kBlock; ++step) {
    const uint32_t row = threadIdx.x / 8 + step / 4 * 32, i = threadIdx.x % 8 + step % 4 * 8;
    to[i][row / 4].at[row % 4] =
        row < count && start + i < width ? matrix[row_at(row) * width + start + i] * zoom : 0.0f;
  }
}

// Offers one row's list this thread's four columns, which begin at `column`.
template <int Slots>
TEXTSSL_DEVICE void offer_row(const Work& work, const Tile<kListLanes>& tile, const Job& job, uint64_t seed,
                              uint32_t row, uint32_t column, const float (&score)[4], List<Slots>& list) {
  const bool noisy = work.noise > 0.0f;
  const float floor = value_of(list.floor);
  Quad<uint32_t> words{};
  if (noisy) words = draw_words(column / 4, row, kTopkStream, seed);
  Code codes[4] = {};
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const float bound = noisy ? score[c] + work.noise * topk::gumbel_bound<float>(words.pick(c)) : score[c];
    if (bound < floor || column + c >= job.keys || !work.is_candidate(job.first_key + column + c, job.first + row)) {
      continue;
    }
    const float value = noisy ? score[c] - work.noise * logf(topk::exponential<float>(words.pick(c))) : score[c];
    codes[c] = encode(value, static_cast<int32_t>(column + c));
  }
  list.offer(tile, codes, work.k);
}

// Graph b owns the tiles from graph_ptr[b] / 64 + b, which leaves it enough without a count on the host.
template <int Slots, bool Distance>
__global__ void __launch_bounds__(kBlock, Slots <= 2 ? 2 : 1) stream_kernel(Queue, Work work) {
  __shared__ Staged queries, keys;
  const Batch& batch = work.batch;
  if (*work.refused != 0) {
    for (int64_t at = thread_number(); at < batch.nodes * work.k; at += static_cast<int64_t>(gridDim.x) * kBlock) {
      work.index[at] = at / work.k < work.keys.count ? at / work.k : work.keys.count - 1;
      work.score[at] = work.weight[at] = NAN;
    }
    return;
  }
  // In registers these would spill.
  __shared__ Job job;
  __shared__ uint64_t seed;
  __shared__ uint32_t rows[kSide], begin, part;
  if (threadIdx.x == 0) {
    const uint32_t number = blockIdx.x / work.plan.splits;
    const int64_t* ptr = batch.graph_ptr;
    const int64_t graph = count_while(batch.graphs + 1, [=](int64_t b) { return ptr[b] / kSide + b <= number; }) - 1;
    job = job_of(work, graph);
    const uint32_t block = blockIdx.x - (job.first / kSide + graph) * work.plan.splits;
    begin = block / job.parts * kSide;
    part = block % job.parts;
    seed = work.noise > 0.0f && job.keys > 0 ? work.seed.of(graph) : 0;
  }
  __syncthreads();
  if (begin >= job.count) return;
  const uint32_t count = job.count - begin;
  if (threadIdx.x < kSide && threadIdx.x < count) rows[threadIdx.x] = job.row(begin + threadIdx.x);
  __syncthreads();

  const Tile<kListLanes> tile;
  const uint32_t quad = threadIdx.x / kListLanes;
  List<Slots> lists[4];
  for (uint32_t column = part * kSide; column < job.keys; column += job.parts * kSide) {
    float score[4][4] = {};
    for (int64_t start = 0; start < work.width; start += kChunkWidth) {
      __syncthreads();
      stage(queries, batch.query + job.first * work.width, count, work.width, start, job.zoom,
            [](uint32_t at) { return rows[at]; });
      stage(keys, batch.key + (job.first_key + column) * work.width, job.keys - column, work.width, start, job.zoom,
            [](uint32_t at) { return at; });
      __syncthreads();
      if (4 * quad >= count) continue;
#pragma unroll 8
      for (int i = 0; i < kChunkWidth; ++i) {
        const Four query = queries[i][quad], key = keys[i][tile.lane];
#pragma unroll
        for (int at = 0; at < 16; ++at)
          score[at / 4][at % 4] = add_feature(Distance, query.at[at / 4], key.at[at % 4], score[at / 4][at % 4]);
      }
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (4 * quad + r >= count) continue;
      offer_row(work, tile, job, seed, rows[4 * quad + r], column + 4 * tile.lane, score[r], lists[r]);
    }
  }
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    if (4 * quad + r >= count) continue;
    if (job.parts == 1) write_row(work, tile, lists[r], job.first + rows[4 * quad + r], job.first_key, job.zoom);
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      const int place = tile.lane * Slots + slot;
      if (job.parts > 1 && place < work.k)
        job.lists_of(work, begin + 4 * quad + r)[part * work.k + place] = lists[r].held[slot];
    }
  }
}

// Joins each row's lists from the parts.
template <int Slots>
__global__ void __launch_bounds__(kBlock) merge_kernel(Queue, Work work) {
  const Tile<kListLanes> tile;
  if (tile.number() >= work.batch.nodes || *work.refused != 0) return;
  const Job job = job_of(work, graph_of(work.batch, tile.number()).index);
  const uint32_t at = tile.number() - job.first, count = job.parts * work.k;
  if (at >= job.count || job.parts == 1) return;
  const Code* parts = job.lists_of(work, at);
  List<Slots> list;
  for (uint32_t start = 0; start < count; start += kListLanes) {
    Code codes[1] = {start + tile.lane < count ? parts[start + tile.lane] : 0};
    list.offer(tile, codes, work.k);
  }
  write_row(work, tile, list, job.first + job.row(at), job.first_key, job.zoom);
}

}  // namespace

void stream_keys(const Work& work, const Queue& queue) {
  const int64_t tiles = work.batch.nodes / kSide + work.batch.graphs + 1;
  with_slots(work.k, [&](auto slots) {
    const auto kernel = work.distance ? stream_kernel<slots(), true> : stream_kernel<slots(), false>;
    launch_blocks(kernel, tiles * work.plan.splits, kBlock, queue, work);
    if (work.plan.merges) launch(merge_kernel<slots()>, work.batch.nodes * kListLanes, queue, work);
  });
}

}  // namespace textssl::cuda
