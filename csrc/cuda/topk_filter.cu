// Rules out most keys of each row on the tensor cores, and never one of its k best.
//   pack     centre, scale and round the points to half precision, in the mma's own layout
//   sweep 1  lower bounds of the scores against a sample of the keys; keep each row's maximum in up to 256 bins
//   cut      if a row excludes e keys, its (k + e)-th largest bin is at most its k-th best score
//   sweep 2  upper bounds against all keys; note those that reach the cut
// A row's keys rank by q.k - |k|^2 / 2, or by q.k alone. The sweeps' value differs from the float32 score by at most
// c |q| |k| <= c (|q|^2 + |k|^2) / 2, so each key's share of that goes into its bias, and each query's into its cut.
#include "ampere.cuh"
#include "launch.cuh"
#include "topk_work.cuh"

namespace textssl::cuda {
namespace {

constexpr int kSweepBlock = 128;
constexpr int kSampled = 16;           // keys that give the centre and the scale
constexpr float kWild = 6e4f;          // a longer point is clamped, so nothing is known of its scores
constexpr float kUnknown = 1e30f;      // beyond any score of packed points
constexpr int kBiasWords = kSide / 4;  // a tile's biases, as uint4

// The tiles of keys that are in shared memory at once, and their size as uint4.
TEXTSSL_INLINE constexpr int stages(int chunks) { return chunks <= 4 ? 3 : 2; }
TEXTSSL_INLINE constexpr int stage_words(int chunks) { return chunks * kBlock + kBiasWords; }
constexpr int staged_bytes(int chunks) { return stages(chunks) * stage_words(chunks) * sizeof(uint4); }

// The power of two that brings a magnitude, given as bits, to between 2^to and twice that.
TEXTSSL_DEVICE float scale_for(uint32_t bits, int to) {
  const int exponent = static_cast<int>(bits >> 23) - 127;
  return bit_cast<float>((127 + to - (exponent < -100 ? -100 : exponent)) << 23);
}

// The graph of a packed tile of the side with these offsets. It has no rows if the tile is unused.
TEXTSSL_DEVICE QueryTile locate(const Work& work, const int64_t* ptr, int64_t number) {
  if (*work.refused != 0) return {};
  const int64_t graph = count_while(work.batch.graphs, [=](int64_t b) { return first_tile(ptr[b], b) <= number; }) - 1;
  QueryTile tile;
  tile.graph = graph;
  tile.begin = (number - first_tile(ptr[graph], graph)) * kSide;
  tile.first = work.batch.graph_ptr[graph];
  tile.rows = work.batch.graph_ptr[graph + 1] - tile.first;
  tile.first_key = work.keys.ptr[graph];
  tile.keys = work.keys.ptr[graph + 1] - tile.first_key;
  tile.key_tile = first_tile(tile.first_key, graph);
  tile.stride = work.stride[graph];
  return tile.begin < ptr[graph + 1] - ptr[graph] && work.plan.route(tile.keys) == kFiltered ? tile : QueryTile{};
}

// Writes the centre of a graph's keys and returns their scale. Any would be right, and good ones make the filter tight.
TEXTSSL_DEVICE float measure_keys(const Work& work, const QueryTile& tile, int width, float* centre) {
  __shared__ uint32_t sampled[kSampled], widest;
  if (threadIdx.x < kSampled) sampled[threadIdx.x] = tile.first_key + tile.key_at(threadIdx.x);
  if (threadIdx.x == 0) widest = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += kBlock) {
    float sum = 0.0f, least = INFINITY, most = -INFINITY;
#pragma unroll
    for (int s = 0; s < kSampled; ++s) {
      const float value = work.batch.key[sampled[s] * work.width + i];
      sum += value;
      least = fminf(least, value);
      most = fmaxf(most, value);
    }
    centre[i] = sum / kSampled;
    atomicMax(&widest, topk::magnitude_bits(most - least));
  }
  __syncthreads();
  return scale_for(widest, 4);
}

// A block packs one tile, and 4 lanes a point. A product does not depend on the order of the features.
__global__ void __launch_bounds__(kBlock) pack_kernel(Queue, Work work) {
  const Plan& plan = work.plan;
  const bool of_keys = blockIdx.x < plan.key_tiles, of_queries = plan.one_pack || !of_keys;
  const int64_t number = of_keys ? blockIdx.x : blockIdx.x - plan.key_tiles;
  const QueryTile tile = locate(work, of_keys ? work.keys.ptr : work.batch.graph_ptr, number);
  if (of_queries && threadIdx.x == 0) work.tiles[number] = tile;
  if (tile.rows == 0) return;
  float* centre = shared_memory<float>();
  const int width = work.width - work.spare;
  const float key_scale = measure_keys(work, tile, width, centre);

  const Tile<4> lanes;
  const uint32_t place = tile.begin + threadIdx.x / 4;
  const bool real = place < (of_keys ? tile.keys : tile.rows);
  const int64_t node = of_keys ? tile.first_key + (real ? tile.key_at(place) : 0) : tile.first + (real ? place : 0);
  const float* point = (of_keys ? work.batch.key : work.batch.query) + node * work.width;
  // A dot product ranks alike for any positive multiple of the query, but not for a shifted one.
  const bool centred = of_keys || work.distance;
  float scale = key_scale;
  if (!centred) {
    float largest = 0.0f;
    for (int i = lanes.lane; i < width; i += 4) largest = fmaxf(largest, fabsf(point[i]));
    scale = scale_for(topk::magnitude_bits(lanes.max(largest)), 3);
  }

  float square = 0.0f, uncentred = 0.0f;
  uint4* to = work.packed + int64_t{blockIdx.x} * plan.chunks * kBlock + threadIdx.x;
#pragma unroll 2
  for (int chunk = 0; chunk < plan.chunks; ++chunk) {
    float values[8];
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int i = chunk * kChunkWidth + j * 4 + lanes.lane;
      const bool inside = real && i < width;
      const float given = inside ? point[i] : 0.0f, value = (inside && centred ? given - centre[i] : given) * scale;
      square = fmaf(value, value, square);
      uncentred = fmaf(given * scale, given * scale, uncentred);
      values[j] = fminf(fmaxf(value, -kWild), kWild);
    }
    to[chunk * kBlock] = {to_halves(values[0], values[1]), to_halves(values[2], values[3]),
                          to_halves(values[4], values[5]), to_halves(values[6], values[7])};
  }
  for (int i = width + lanes.lane; i < work.width; i += 4) square = fmaf(point[i] * scale, point[i] * scale, square);
  square = lanes.sum(square);
  uncentred = lanes.sum(uncentred);
  if (lanes.lane != 0) return;

  // Two roundings to half precision, and the sums of the mma and of float32.
  const float features = work.width, c = 1.002f * 0x1p-10f + features * 0x1p-20f;
  float length = sqrtf(square) + sqrtf(features) * 0x1p-14f;  // the second term covers subnormal halves
  if (of_keys && !work.distance) length += sqrtf(uncentred) * (features * 0x1p-23f / c);  // float32 has no centre
  const float error = c * length * length / 2, bias = work.distance ? -square / 2 : 0.0f;
  const bool wild = !(length < kWild);
  const int64_t at = number * kSide + threadIdx.x / 4;
  if (of_keys) {
    work.low[at] = !real || wild ? -kUnknown : bias - error;
    work.high[at] = !real ? -3e38f : wild ? kUnknown : bias + error;
    if (real && work.batch.group) atomicAdd(&work.members_of(tile.graph, work.keys.group[node]), 1u);
  }
  if (of_queries) {
    const float zoom = work.zoom(tile.graph);
    const float underflow = features * (scale / zoom * 0x1p-75f) * (key_scale / zoom * 0x1p-74f);  // of float32's sum
    work.slack[at] = wild ? 2 * kUnknown : 2 * (error + underflow);
  }
}

// 16 rows x 8 columns x 32 features.
TEXTSSL_DEVICE void product(float (&c)[4], uint4 upper, uint4 lower, uint4 key) {
  mma(c, upper.x, lower.x, upper.y, lower.y, key.x, key.y);
  mma(c, upper.z, lower.z, upper.w, lower.w, key.z, key.w);
}

// A warp takes 8 Rows rows, and a lane 2 columns of each 8. With Chunks, the keys pass through shared memory
// and the queries' first 16 chunks stay in registers. Without, both are read from global memory, which is slower.
// The turn begins at the query tile `turn`, and has `blocks` blocks for each part of the columns.
template <int Rows, int Chunks, bool Second>
__global__ void __launch_bounds__(kSweepBlock) sweep_kernel(Queue, Work work, int64_t turn, uint32_t blocks) {
  constexpr bool kStaged = Chunks > 0;
  constexpr int kStages = stages(Chunks), kStageWords = stage_words(Chunks), kHeld = Chunks < 16 ? Chunks : 16;
  const Plan& plan = work.plan;
  const int lane = threadIdx.x % 32, t = lane % 4, chunks = kStaged ? Chunks : plan.chunks;
  const int part = blockIdx.x / blocks, block_row = blockIdx.x % blocks * 32 * Rows;
  const int offset = threadIdx.x / 32 * 8 * Rows;
  const QueryTile own = work.tiles[turn + block_row / kSide];
  const bool idle = own.begin + offset >= own.rows;
  if (own.rows == 0 || (idle && !kStaged)) return;

  const int warp_row = block_row + (idle ? 0 : offset), row = warp_row + lane / 4, tiles = own.key_tiles();
  const int64_t query_tile = (plan.one_pack ? 0 : plan.key_tiles) + turn + warp_row / kSide;
  const uint4* queries = work.packed + query_tile * chunks * kBlock + warp_row % kSide * 4 + lane;
  const float* biases = Second ? work.high : work.low;
  const Sample sample = Second ? Sample{tiles, 1} : plan.sample(tiles);
  const int share = (sample.segments + plan.parts - 1) / plan.parts * sample.tiles;
  const int all = sample.segments * sample.tiles;
  const int count = all - part * share < share ? all - part * share : share, lists = 4 * plan.parts;
  const uint32_t begin = own.key_tile + part * share;

  uint4 query[kStaged ? kHeld : 1][Rows];
  float cut[Rows], best[Rows][2];
  int noted[Rows] = {};
#pragma unroll
  for (int r = 0; r < Rows; ++r) {
    cut[r] = Second ? work.cut[row + 8 * r] : 0.0f;
    best[r][0] = best[r][1] = -INFINITY;
#pragma unroll
    for (int chunk = 0; chunk < kHeld; ++chunk) query[chunk][r] = queries[chunk * kBlock + r * 32];
  }
  const auto stage_of = [&](uint32_t tile) { return shared_memory<uint4>() + tile % kStages * kStageWords; };
  const auto fetch = [&](int tile) {
    if (tile < count) {
      uint4* stage = stage_of(tile) + threadIdx.x;
      const uint4* from = work.packed + uint64_t{begin + tile} * (Chunks * kBlock) + threadIdx.x;
#pragma unroll(Chunks < 12 ? 16 : 8)  // or the addresses would spill
      for (int i = 0; i < Chunks * kBlock; i += kSweepBlock) start_copy(stage + i, from + i);
      const float* bias = biases + uint64_t{begin + tile} * kSide + threadIdx.x * 4;
      if (threadIdx.x < kBiasWords) start_copy(stage + Chunks * kBlock, bias);
    }
    commit_copies();
  };
  for (int i = 0; kStaged && i < kStages - 1; ++i) fetch(i);

  // Where the lane's next bins or first notes go. A turn's arrays are small enough for 32 bits.
  uint32_t to =
      Second ? row * plan.room * lists + part * 4 + t : (row * plan.segments + part * share / sample.tiles) * 4 + t;
#pragma unroll 1
  for (int tile = 0, left = sample.tiles; tile < count; ++tile) {
    const uint4* keys = work.packed + uint64_t{begin + tile} * chunks * kBlock + lane;
    const float2* bias = reinterpret_cast<const float2*>(biases + uint64_t{begin + tile} * kSide) + t;
    if (kStaged) {
      await_copies<kStages - 2>();
      __syncthreads();
      fetch(tile + kStages - 1);
      if (idle) continue;
      keys = stage_of(tile) + lane;
      bias = reinterpret_cast<const float2*>(stage_of(tile) + Chunks * kBlock) + t;
    }
    using Sums = float[Rows / 2][4];  // with one group j of 8 columns
    uint32_t below[Rows] = {};        // the sign of value - cut for each of the lane's columns
    const auto start = [&](Sums& sums, int j) {
      const float2 pair = bias[j * 4];
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) sums[i / 4][i % 4] = i % 2 ? pair.y : pair.x;
    };
    const auto multiply = [&](Sums& sums, int j, int chunk, const uint4(&rows)[Rows]) {
      const uint4 key = keys[chunk * kBlock + j * 32];
#pragma unroll
      for (int m = 0; m < Rows / 2; ++m) product(sums[m], rows[2 * m], rows[2 * m + 1], key);
    };
    const auto judge = [&](const Sums& sums) {
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) {
        const float value = sums[i / 4][i % 4];
        if (Second) below[i / 2] = __funnelshift_l(bit_cast<uint32_t>(value - cut[i / 2]), below[i / 2], 1);
        if (!Second) best[i / 2][i % 2] = fmaxf(best[i / 2][i % 2], value);
      }
    };
    if constexpr (kStaged && Rows == 4) {
#pragma unroll(Chunks < 12 ? 8 : 2)  // or it would spill
      for (int j = 0; j < 8; ++j) {
        Sums sums;
        start(sums, j);
#pragma unroll
        for (int chunk = 0; chunk < Chunks; ++chunk) multiply(sums, j, chunk, query[chunk]);
        judge(sums);
      }
    } else {
      Sums sums[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) start(sums[j], j);
      if constexpr (kStaged) {
#pragma unroll
        for (int at = 0; at < 8 * kHeld; ++at) multiply(sums[at % 8], at % 8, at / 8, query[at / 8]);
      }
#pragma unroll 2
      for (int chunk = kHeld; chunk < chunks; ++chunk) {
        uint4 rows[Rows];
#pragma unroll
        for (int r = 0; r < Rows; ++r) rows[r] = queries[chunk * kBlock + r * 32];
#pragma unroll
        for (int j = 0; j < 8; ++j) multiply(sums[j], j, chunk, rows);
      }
#pragma unroll
      for (int j = 0; j < 8; ++j) judge(sums[j]);
    }
    if (Second) {
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        if (below[r] == 0xFFFF) continue;
        const uint32_t note = static_cast<uint32_t>(tile) << 16 | (below[r] ^ 0xFFFF);
        if (noted[r] < plan.room) work.notes[to + (8 * r * plan.room + noted[r]) * lists] = note;
        ++noted[r];
      }
    } else if (--left == 0) {
      left = sample.tiles;
#pragma unroll
      for (int r = 0; r < Rows; ++r) {
        reinterpret_cast<float2*>(work.bins)[to + 8 * r * plan.segments * 4] = {best[r][0], best[r][1]};
        best[r][0] = best[r][1] = -INFINITY;
      }
      to += 4;
    }
  }
  if (Second && !idle) {
#pragma unroll
    for (int r = 0; r < Rows; ++r) work.noted[(row + 8 * r) * lists + part * 4 + t] = noted[r];
  }
}

// A warp finds a row's cut bit by bit, each lane holding `Each` bins. Leaving the last bits at zero only lowers it.
template <int Each>
__global__ void __launch_bounds__(kBlock) cut_kernel(Queue, Work work, int64_t turn) {
  const Tile<32> warp;
  const int64_t row = warp.number();
  const QueryTile tile = work.tiles[turn + row / kSide];
  const uint32_t place = tile.begin + row % kSide;
  if (place >= tile.rows) {
    if (warp.lane == 0) work.cut[row] = INFINITY;
    return;
  }
  const Batch& batch = work.batch;
  uint32_t rank = work.k + (!batch.group && !work.keys.separate);
  if (batch.group || batch.edges) {
    const uint32_t node = tile.first + work.query_at(tile, place);
    const uint32_t members = batch.group ? work.members_of(tile.graph, batch.group[node]) : 0;
    const uint32_t degree = batch.edges ? work.degree[node] : 0;
    rank += members + degree < 32 * Each ? members + degree : 32 * Each;
  }
  const int segments = work.plan.segments, used = 8 * (tile.key_tiles() < segments ? tile.key_tiles() : segments);
  uint32_t bins[Each], cut = 0;
#pragma unroll
  for (int i = 0; i < Each; ++i) {
    const int bin = i * 32 + warp.lane;
    bins[i] = bin < used ? ordered_bits(work.bins[row * 32 * Each + bin]) : 0;
  }
  const float slack = work.slack[turn * kSide + row];
#pragma unroll
  for (int bit = 31; bit >= 11; --bit) {
    int above = 0;
#pragma unroll
    for (int i = 0; i < Each; ++i) above += bins[i] >= (cut | 1u << bit);
    if (warp_sum(above) >= static_cast<int>(rank)) cut |= 1u << bit;
  }
  if (warp.lane == 0) work.cut[row] = (cut ? value_of(Code{cut} << 32) : -kUnknown) - slack;
}

template <int Rows, int Chunks>
void sweep_twice(const Work& work, int64_t turn, int64_t tiles, const Queue& queue) {
  const Plan& plan = work.plan;
  const auto blocks = static_cast<uint32_t>(tiles * kSide / (32 * Rows));
  const auto sweep = [&](auto kernel) {
    const int bytes = Chunks ? staged_bytes(Chunks) : 0;
    launch_sharing(kernel, int64_t{blocks} * plan.parts, kSweepBlock, bytes, queue, work, turn, blocks);
  };
  const auto cut = plan.segments == 8 ? cut_kernel<2> : plan.segments == 16 ? cut_kernel<4> : cut_kernel<8>;
  sweep(sweep_kernel<Rows, Chunks, false>);
  launch(cut, tiles * kSide * 32, queue, work, turn);
  sweep(sweep_kernel<Rows, Chunks, true>);
}

// The widths whose keys are staged. On an H100, 16 chunks took longer in a kernel of their own than padded to 24.
struct Staged {
  int chunks;
  void (*sweep_twice)(const Work&, int64_t, int64_t, const Queue&);
};
const Staged kStagedWidths[] = {{1, sweep_twice<4, 1>},  {2, sweep_twice<4, 2>}, {4, sweep_twice<4, 4>},
                                {6, sweep_twice<4, 6>},  {8, sweep_twice<4, 8>}, {12, sweep_twice<4, 12>},
                                {24, sweep_twice<2, 24>}};

const Staged* staged_for(int chunks, int shared_bytes) {
  for (const Staged& each : kStagedWidths) {
    if (each.chunks >= chunks && staged_bytes(each.chunks) <= shared_bytes) return &each;
  }
  return nullptr;
}

}  // namespace

// A new card may be running code that was built for an old one.
bool filter_is_built() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, pack_kernel));
  return attributes.ptxVersion >= 80;
}

int chunks_for(int64_t width, int shared_bytes) {
  const int chunks = static_cast<int>((width + kChunkWidth - 1) / kChunkWidth);
  const Staged* staged = staged_for(chunks, shared_bytes);
  return staged ? staged->chunks : chunks;
}

void pack_points(const Work& work, const Queue& queue) {
  const int64_t tiles = work.plan.key_tiles + (work.plan.one_pack ? 0 : work.plan.query_tiles);
  launch_sharing(pack_kernel, tiles, kBlock, static_cast<int>(work.width * sizeof(float)), queue, work);
}

void note_keys(const Work& work, int64_t first, int64_t count, const Queue& queue) {
  const Staged* staged = staged_for(work.plan.chunks, attribute(queue, cudaDevAttrMaxSharedMemoryPerBlockOptin));
  (staged ? staged->sweep_twice : sweep_twice<4, 0>)(work, first, count, queue);
}

}  // namespace textssl::cuda
