// The forward pass. For a node v and the nodes j of its row:
//
//   s[v, j]     = softmax over j of LeakyReLU(query[v] + key[j])
//   p-hat[v, j] = sigmoid((logit(s[v, j]) + logit(1 - u[v, j])) / temperature),  u uniform
//   j -> v is a new edge if j is in another group, is no in-neighbour yet, and p-hat[v, j] > threshold
//
// select_kernel runs twice, to count the new edges and then to write them. Both runs must decide alike, so they are
// one kernel, compiled without contraction into fused multiply-adds.
#include <algorithm>

#include "../common/walk.h"
#include "launch.cuh"
#include "tables.cuh"

namespace textssl::cuda {
namespace {

struct Row {
  Graph graph;
  int64_t node, group, edges_begin, edges_end;
  uint32_t index;  // within the graph
  uint64_t seed;
  float query, top, log_total;
  int64_t out, room;  // where its new edges go, and how many: 0 while counting

  TEXTSSL_DEVICE float log_score(float key, float slope) const {
    return shifted_logit(query, key, top, slope) - log_total;
  }
};

TEXTSSL_DEVICE int64_t source(const Call& call, const Row& row, int64_t edge) {
  return call.existing[edge] - row.node * call.batch.nodes;
}

TEXTSSL_DEVICE bool is_inner(const Call& call, const Row& row, int64_t edge) {
  const int64_t src = source(call, row, edge);
  const bool repeats = edge > row.edges_begin && call.existing[edge - 1] == call.existing[edge];
  return !repeats && src != row.node && call.batch.group[src] == row.group;
}

TEXTSSL_DEVICE bool is_neighbour(const Call& call, const Row& row, int64_t src) {
  const int64_t* existing = call.existing + row.edges_begin;
  const int64_t code = row.node * call.batch.nodes + src;
  const int64_t count = count_up_to(existing, row.edges_end - row.edges_begin, code);
  return count > 0 && existing[count - 1] == code;
}

TEXTSSL_DEVICE void write_edge(const Call& call, const Row& row, int64_t number, int64_t src, Uniform<float> noise) {
  if (number >= row.room) return;
  const float log_score = row.log_score(call.batch.key[src], call.settings.slope), score = expf(log_score);
  call.picked.src[row.out + number] = src;
  call.picked.dst[row.out + number] = row.node;
  call.picked.score[row.out + number] = score;
  call.picked.prob[row.out + number] = sigmoid(selector_logit(log_score, score, noise, call.settings.temperature));
}

// A row's shifted weights, by the side of the LeakyReLU.
struct Weights {
  Sum upper, lower;

  TEXTSSL_DEVICE void add(const Row& row, float key, float slope) {
    const float weight = expf(shifted_logit(row.query, key, row.top, slope));
    upper.add(is_upper(row.query, key) ? weight : 0.0f);
    lower.add(is_upper(row.query, key) ? 0.0f : weight);
  }
};

// A tile visits every column of its row.
struct Exhaustive {
  static constexpr int kLanes = kRowLanes;
  static constexpr bool kSkips = false;

  static TEXTSSL_DEVICE float other_top(const Call& call, const Row& row, Tile<kLanes> tile) {
    float top = kNoKey;
    for (int64_t src = row.graph.first + tile.lane; src < row.graph.first + row.graph.size; src += kLanes) {
      if (call.batch.group[src] != row.group) top = larger(top, call.batch.key[src]);
    }
    return top;
  }

  static TEXTSSL_DEVICE void add_others(const Call& call, const Row& row, Tile<kLanes> tile, Weights& weights) {
    for (int64_t src = row.graph.first + tile.lane; src < row.graph.first + row.graph.size; src += kLanes) {
      if (call.batch.group[src] != row.group) weights.add(row, call.batch.key[src], call.settings.slope);
    }
  }

  // Each lane takes the four columns of one Philox call, so the lanes' order is the edges' order.
  static TEXTSSL_DEVICE int64_t draw(const Call& call, const Row& row, Tile<kLanes> tile) {
    int64_t count = 0;
    for (uint32_t step = 0; step < static_cast<uint32_t>(row.graph.size); step += 4 * kLanes) {
      const uint32_t column = step + 4 * tile.lane;
      const Quad<uint32_t> words = draw_words(column / 4, row.index, kPairStream, row.seed);
      uint32_t hits = 0;
#pragma unroll
      for (uint32_t at = 0; at < 4; ++at) {
        const int64_t src = row.graph.first + column + at;
        if (column + at >= static_cast<uint32_t>(row.graph.size) || call.batch.group[src] == row.group) continue;
        const float score = expf(row.log_score(call.batch.key[src], call.settings.slope));
        if (is_selected(score, uniform(words.pick(at), 1.0f), call.settings.cut) && !is_neighbour(call, row, src)) {
          hits |= 1u << at;
        }
      }
      if (!tile.any(hits != 0)) continue;
      const int so_far = tile.running_sum(__popc(hits));
      for (int64_t number = count + so_far - __popc(hits); hits != 0; hits &= hits - 1, ++number) {
        const uint32_t at = __ffs(hits) - 1;
        write_edge(call, row, number, row.graph.first + column + at, uniform(words.pick(at), 1.0f));
      }
      count += tile.last(so_far);
      if (count == row.room) break;
    }
    return count;
  }
};

// One thread reads its row's sums from the tables, and walks the line of common/walk.h.
struct Skip {
  static constexpr int kLanes = 1;
  static constexpr bool kSkips = true;

  static TEXTSSL_DEVICE float other_top(const Call& call, const Row& row, Tile<kLanes>) {
    const Leader leader = leader_of(call, row.graph);
    return call.tables.label[row.node] == leader.lead ? leader.maxima.rest : leader.maxima.lead;
  }

  static TEXTSSL_DEVICE void add_others(const Call& call, const Row& row, Tile<kLanes>, Weights& weights) {
    const Maxima maxima = leader_of(call, row.graph).maxima;
    const Sides<float> weight = row_weight(group_sums(call, row.graph, row.node, -row.query),
                                           row_factors(row.query, maxima.lead, row.top, call.settings.slope),
                                           row_factors(row.query, maxima.rest, row.top, call.settings.slope));
    weights.upper.add(weight.upper);
    weights.lower.add(weight.lower);
  }

  static TEXTSSL_DEVICE int64_t draw(const Call& call, const Row& row, Tile<kLanes> tile) {
    const Span own = group_span(call, row.graph, call.tables.label[row.node]);
    const int32_t members = own.end - own.begin, outsiders = row.graph.size - members;
    const int32_t* outsiders_before = call.tables.outsiders_before + row.graph.first + own.begin;
    const int64_t* line = call.tables.node + kLine * call.batch.nodes + row.graph.first;
    const float slope = call.settings.slope, cut = call.settings.cut;
    float key = other_top(call, row, tile);
    int64_t count = 0;
    for (int32_t step = 0, rank = 0; rank < outsiders; ++step, ++rank) {
      const Quad<uint32_t> words = draw_words<uint32_t>(step, row.index, kSkipStream, row.seed);
      const float bound = chance_bound<float, uint32_t>(expf(row.log_score(key_ceiling(key), slope)), cut);
      const double gap = log(gap_uniform(words.x)) / log_miss(bound);
      if (gap >= outsiders - rank) break;
      rank += static_cast<int32_t>(gap);
      const int64_t src = line[rank + count_up_to(outsiders_before, members, rank)];
      const Uniform<float> noise = uniform(words.y, bound);
      key = call.batch.key[src];
      if (!is_selected(expf(row.log_score(key, slope)), noise, cut) || is_neighbour(call, row, src)) continue;
      write_edge(call, row, count, src, noise);
      if (++count == row.room) break;
    }
    sort_by_src(call.picked, row.out, row.room);
    return count;
  }

  // Shell's sort. A row rarely has more than a few edges, but at a threshold of 0 it has all of them.
  static TEXTSSL_DEVICE void sort_by_src(const Picked& picked, int64_t begin, int64_t count) {
    int64_t gap = 1;
    while (gap < count / 3) gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) {
      for (int64_t from = begin + gap; from < begin + count; ++from) {
        const int64_t src = picked.src[from];
        const float score = picked.score[from], prob = picked.prob[from];
        int64_t to = from;
        for (; to - gap >= begin && picked.src[to - gap] > src; to -= gap) {
          picked.src[to] = picked.src[to - gap];
          picked.score[to] = picked.score[to - gap];
          picked.prob[to] = picked.prob[to - gap];
        }
        picked.src[to] = src;
        picked.score[to] = score;
        picked.prob[to] = prob;
      }
    }
  }
};

// Eq. 9's denominator, then Eq. 10 for the row's existing edges.
template <class Sampler>
TEXTSSL_DEVICE void normalise(const Call& call, Row& row, Tile<Sampler::kLanes> tile) {
  const float* key = call.batch.key;
  const float slope = call.settings.slope;
  const int64_t first_edge = row.edges_begin + tile.lane;
  float top = Sampler::other_top(call, row, tile);
  for (int64_t edge = first_edge; edge < row.edges_end; edge += Sampler::kLanes) {
    const bool inner = is_inner(call, row, edge);
    call.saved.inner[edge] = inner;
    if (inner) top = larger(top, key[source(call, row, edge)]);
  }
  row.top = tile.max(top);

  Weights weights;
  Sampler::add_others(call, row, tile, weights);
  for (int64_t edge = first_edge; edge < row.edges_end; edge += Sampler::kLanes) {
    if (call.saved.inner[edge]) weights.add(row, key[source(call, row, edge)], slope);
  }
  const float upper = tile.sum(weights.upper.value), total = larger(upper + tile.sum(weights.lower.value), 1.0f);
  row.log_total = logf(total);
  if (tile.lane == 0) {
    call.saved.top[row.node] = row.top;
    call.saved.total[row.node] = total;
    call.saved.share[row.node] = upper / total;
  }

  for (int64_t edge = first_edge; edge < row.edges_end; edge += Sampler::kLanes) {
    const int64_t src = source(call, row, edge);
    const auto column = static_cast<uint32_t>(src - row.graph.first);
    const Uniform<float> noise = uniform(draw_words(column / 4, row.index, kPairStream, row.seed).pick(column), 1.0f);
    // Only a self-loop's key can be above its row's top.
    const float log_score = smaller(row.log_score(key[src], slope), -row.log_total), score = expf(log_score);
    call.saved.score[edge] = score;
    call.edge_logit[call.saved.order[edge]] =
        src == row.node ? kSelfLoopLogit : selector_logit(log_score, score, noise, call.settings.temperature);
  }
}

// One thread's share of the padding after the new edges. If the batch was refused or the edges do not fit, every
// float becomes NaN instead, on loops at node 0: a caller who drops the edges at -1 must still meet the NaN.
// Returns whether the new edges are to be written.
TEXTSSL_DEVICE bool pad_result(const Call& call) {
  const int64_t at = thread_number(), count = call.saved.status->new_edges;
  if (!is_refused(call) && count <= call.picked.count) {
    if (at >= count && at < call.picked.count) call.picked.fill(at, -1, 0.0f);
    return true;
  }
  if (at == 0) call.saved.status->valid = false;  // other threads come to this branch with either value
  if (at < call.picked.count) call.picked.fill(at, call.batch.nodes > 0 ? 0 : -1, NAN);
  if (at < call.batch.edges) call.edge_logit[at] = NAN;
  return false;
}

// A tile for each row, which stays in registers.
//   reads             query, key, group [N]; graph_ptr [B + 1]; seed [B]; existing, order [E]; row_ptr [N + 1]
//   counting, writes  top, total, share, offset [N]; edge_logit, saved.score, inner [E]; chunk_edges
//   then writes       picked.src, dst, score, prob [new edges or capacity]
template <class Sampler>
__global__ void __launch_bounds__(kBlock) select_kernel(Call call, bool counting) {
  if (!Sampler::kSkips && !counting && call.settings.padded && !pad_result(call)) return;
  const Tile<Sampler::kLanes> tile;
  Row row{};
  const int64_t node = row.node = tile.number();
  if (node >= call.batch.nodes || is_refused(call)) return;
  row.graph = graph_of(call.batch, node);
  if (uses_skip(call, row.graph) != Sampler::kSkips) return;
  row.group = call.batch.group[node];
  row.edges_begin = call.saved.row_ptr[node];
  row.edges_end = call.saved.row_ptr[node + 1];
  row.index = static_cast<uint32_t>(node - row.graph.first);
  row.seed = row.graph.size > 0 ? call.seed.of(row.graph.index) : 0;
  row.query = call.batch.query[node];

  if (counting) {
    normalise<Sampler>(call, row, tile);
  } else {
    row.out = call.offset[node];
    row.room = call.offset[node + 1] - row.out;
    if (row.room == 0) return;
    row.top = call.saved.top[node];
    row.log_total = logf(call.saved.total[node]);
  }
  const int64_t count = call.settings.selects_nothing() ? 0 : Sampler::draw(call, row, tile);
  if (!counting || tile.lane != 0) return;
  call.offset[node] = count;
  if (count > 0) atomicAdd(call.chunk_edges + node / kChunk, static_cast<unsigned long long>(count));
}

// offset[v] = the number of new edges in the rows before v. A block for each chunk of rows.
//   reads   offset [N], holding each row's count; chunk_edges [N / kChunk + 1]
//   writes  offset [N + 1], status.new_edges
__global__ void __launch_bounds__(kChunk) offsets_kernel(Call call) {
  __shared__ int64_t earlier_of_warp[kChunk / 32], count_of_warp[kChunk / 32];
  if (is_refused(call)) return;
  const Tile<32> tile;
  const int64_t node = thread_number(), count = node < call.batch.nodes ? call.offset[node] : 0;
  const int warp = threadIdx.x / 32;
  int64_t earlier = 0;
  for (unsigned chunk = threadIdx.x; chunk < blockIdx.x; chunk += kChunk) earlier += call.chunk_edges[chunk];
  earlier = tile.sum(earlier);
  const int64_t so_far = tile.running_sum(count);
  if (tile.lane == 31) {
    earlier_of_warp[warp] = earlier;
    count_of_warp[warp] = so_far;
  }
  __syncthreads();
  int64_t offset = so_far - count;
  for (int other = 0; other < kChunk / 32; ++other) {
    offset += earlier_of_warp[other] + (other < warp ? count_of_warp[other] : 0);
  }
  if (node <= call.batch.nodes) call.offset[node] = offset;
  if (node == call.batch.nodes) call.saved.status->new_edges = offset;
}

void select_rows(const Call& call, bool counting) {
  const int64_t to_pad = counting || !call.settings.padded ? 0 : std::max(call.picked.count, call.batch.edges);
  launch(select_kernel<Exhaustive>, std::max({call.batch.nodes * Exhaustive::kLanes, to_pad, int64_t{1}}), call,
         counting);
  if (call.any_skip) launch(select_kernel<Skip>, call.batch.nodes * Skip::kLanes, call, counting);
}

}  // namespace

void count_edges(const Call& call) {
  begin_pass(call.queue);
  index_batch(call);
  if (call.any_skip) build_tables(call);
  select_rows(call, true);
  launch_blocks(offsets_kernel, call.batch.nodes / kChunk + 1, kChunk, call);
}

Status read_status(const Call& call) {
  Status status;
  check(cudaMemcpyAsync(&status, call.saved.status, sizeof status, cudaMemcpyDeviceToHost, stream_of(call)));
  check(cudaStreamSynchronize(stream_of(call)));
  return status;
}

void write_edges(const Call& call) {
  if (call.picked.count > 0 || call.settings.padded) select_rows(call, false);
}

}  // namespace textssl::cuda
