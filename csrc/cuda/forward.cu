// The forward pass. For a node v and the nodes j of its row:
//
//   s[v, j]     = softmax over j of LeakyReLU(query[v] + key[j])
//   p-hat[v, j] = sigmoid((logit(s[v, j]) + logit(1 - u[v, j])) / temperature),  u uniform
//   j -> v is a new edge if j is in another group, is no in-neighbour yet, and p-hat[v, j] > threshold
//
// The new edges are counted, and then written. In between, `hits` keeps 64 bits for each of a row's eight lanes: a bit
// for each column, or under the skip sampler one edge. A row that needs more draws again when it writes. Both draws
// must decide alike, so they are one function, compiled without contraction into fused multiply-adds.
#include "exhaustive.cuh"
#include "skip.cuh"

namespace textssl::cuda {
namespace {

constexpr int kWalkers = 64;  // threads of a block that walks; so few, to spread a batch over all multiprocessors

TEXTSSL_DEVICE void report_edges(const Call& call, int64_t piece, unsigned long long count) {
  call.piece_edges[piece] = count;
  if (count == 0) return;
  atomicAdd(call.chunk_edges + piece / kChunk, count);
  atomicAdd(reinterpret_cast<unsigned long long*>(&call.header->new_edges), count);
}

template <bool kStaged>
TEXTSSL_DEVICE void draw_piece(const Call& call, Piece piece, unsigned long long& piece_count) {
  Exhaustive<kStaged> sampler(call, piece);
  const bool writes = sampler.seat.real && sampler.tile.lane == 0;
  const Row row = sampler.normalise();
  if (writes) call.rows[sampler.seat.node] = row;
  int32_t count = 0;
  sampler.draw(row, [&](uint64_t hits, int64_t) {
    if (!kStaged) call.hits[thread_number()] = hits;
    count += __popcll(hits);
  });
  count = sampler.tile.sum(count);
  if (writes) call.row_edges[sampler.seat.node] = count;
  if (writes && count > 0) atomicAdd(&piece_count, static_cast<unsigned long long>(count));
  __syncthreads();
}

// A block for each piece of the exhaustive sampler.
//   reads   query, key, group [N]; seed [B]; pieces, edge_bits, edge_set
//   writes  rows, hits, row_edges, piece_edges, chunk_edges, header.new_edges
__global__ void __launch_bounds__(kBlock, 4) draw_kernel(Call call) {
  __shared__ unsigned long long piece_count;
  const Piece piece = call.pieces[blockIdx.x];
  if (has_failed(call) || uses_skip(call, piece)) return;
  if (threadIdx.x == 0) piece_count = 0;
  if (has_graph(call, piece) && piece.size <= kColumns) draw_piece<false>(call, piece, piece_count);
  if (has_graph(call, piece) && piece.size > kColumns) draw_piece<true>(call, piece, piece_count);
  if (threadIdx.x == 0) report_edges(call, blockIdx.x, piece_count);
}

// The same with a warp for each piece of the skip sampler.
__global__ void __launch_bounds__(kWalkers) walk_kernel(Call call) {
  const Tile<kRows> warp;
  if (warp.number() >= call.piece_count()) return;
  const Piece piece = call.pieces[warp.number()];
  if (has_failed(call) || !uses_skip(call, piece)) return;
  const Seat seat(piece, warp.lane);
  int64_t count = 0;
  if (seat.real) {
    const Skip sampler(call, piece, seat);
    const Row row = call.rows[seat.node] = sampler.normalise();
    uint64_t* hits = call.hits + thread_number() * kRowLanes;
    count = call.row_edges[seat.node] = sampler.draw(row, [&](int32_t number, uint64_t src, float prob) {
      if (number < kRowLanes) hits[number] = src << 32 | bit_cast<uint32_t>(prob);
    });
  }
  count = warp.sum(count);
  if (warp.lane == 0) report_edges(call, warp.number(), count);
}

struct Scored {
  float score, logit;
};

// Eq. 9 and 10 for one pair, with the exhaustive sampler's noise.
TEXTSSL_DEVICE Scored scored(const Call& call, int64_t src, int64_t dst) {
  const Row row = call.rows[dst];
  const int64_t first = call.batch.graph_ptr[row.graph];
  const auto column = static_cast<uint32_t>(src - first), index = static_cast<uint32_t>(dst - first);
  const uint32_t word = draw_words(column / 4, index, kPairStream, call.seed.of(row.graph)).pick(column);
  const float log_score = log_score_of(call, row, call.batch.query[dst], call.batch.key[src]), score = expf(log_score);
  return {score, selector_logit(log_score, score, uniform(word, 1.0f), call.settings.temperature)};
}

TEXTSSL_DEVICE void write_existing(const Call& call, int64_t edge, bool fails) {
  if (edge >= call.batch.edges) return;
  const int64_t src = call.batch.src[edge], dst = call.batch.dst[edge];
  if (fails || src == dst) {
    call.edge_logit[edge] = fails ? NAN : src < 0 ? 0.0f : kSelfLoopLogit;
    return;
  }
  const Scored pair = scored(call, src, dst);
  call.edge_score[edge] = pair.score;
  call.edge_logit[edge] = pair.logit;
}

TEXTSSL_DEVICE void write_edge(const Picked& picked, int64_t at, int64_t src, int64_t dst, float score, float prob) {
  picked.src[at] = src;
  picked.dst[at] = dst;
  picked.score[at] = score;
  picked.prob[at] = prob;
}

// Calls write(at, src) for each hit of a row's eight lanes, numbered from `out` on, and returns where they end.
template <class Write>
TEXTSSL_DEVICE int64_t for_each_hit(uint64_t hits, int64_t source, int64_t out, Write write) {
  const Tile<kRowLanes> tile;
  const int so_far = tile.running_sum(__popcll(hits));
  for (int64_t at = out + so_far - __popcll(hits); hits != 0; hits &= hits - 1, ++at) {
    write(at, source + __ffsll(hits) - 1);
  }
  return out + tile.last(so_far);
}

// A graph of several stages draws again. Its edges are scored afterwards, since both at once would spill registers.
TEXTSSL_DEVICE void write_draw(const Call& call, Piece piece, Seat seat, uint64_t own_hits, int64_t out) {
  const int lane = threadIdx.x % kRowLanes;
  const auto write = [&](int64_t at, int64_t src) {
    const Scored pair = scored(call, src, seat.node);
    write_edge(call.picked, at, src, seat.node, pair.score, sigmoid(pair.logit));
  };
  if (piece.size <= kColumns) {
    for_each_hit(own_hits, piece.first + int64_t{lane} * span_of(piece.size), out, write);
    return;
  }
  int64_t end = out;
  Exhaustive<true>(call, piece).draw(call.rows[seat.node], [&](uint64_t hits, int64_t source) {
    end = for_each_hit(hits, source, end, [&](int64_t at, int64_t src) { call.picked.src[at] = src; });
  });
  __syncthreads();
#pragma unroll 1
  for (int64_t at = out + lane; at < end; at += kRowLanes) write(at, call.picked.src[at]);
}

// Shell's sort of one row's edges. At a threshold of 0 a row has all that there are.
TEXTSSL_DEVICE void sort_by_src(const Picked& picked, int64_t begin, int64_t count) {
  int64_t gap = 1;
  while (gap < count / 3) gap = 3 * gap + 1;
  for (; gap > 0; gap /= 3) {
    for (int64_t from = begin + gap; from < begin + count; ++from) {
      const int64_t src = picked.src[from], dst = picked.dst[from];
      const float score = picked.score[from], prob = picked.prob[from];
      int64_t to = from;
      for (; to - gap >= begin && picked.src[to - gap] > src; to -= gap) {
        write_edge(picked, to, picked.src[to - gap], dst, picked.score[to - gap], picked.prob[to - gap]);
      }
      write_edge(picked, to, src, dst, score, prob);
    }
  }
}

// Each lane writes one of the row's edges. Where there are more edges than lanes, one lane walks again.
TEXTSSL_DEVICE void write_walk(const Call& call, Piece piece, Seat seat, int32_t count, int64_t out) {
  const int lane = threadIdx.x % kRowLanes;
  if (lane >= count || (count > kRowLanes && lane > 0)) return;
  const Row row = call.rows[seat.node];
  const auto write = [&](int32_t number, int64_t src, float prob) {
    const float score = expf(log_score_of(call, row, call.batch.query[seat.node], call.batch.key[src]));
    write_edge(call.picked, out + number, src, seat.node, score, prob);
  };
  if (count > kRowLanes) {
    Skip(call, piece, seat).draw(row, write);
    sort_by_src(call.picked, out, count);
    return;
  }
  const uint64_t* hits = call.hits + (thread_number() - lane);
  int32_t rank = 0;
  for (int other = 0; other < count; ++other) rank += hits[other] < hits[lane];
  write(rank, hits[lane] >> 32, bit_cast<float>(static_cast<uint32_t>(hits[lane])));
}

// The number of new edges before this thread's row, given its own. All threads of the block must call it.
TEXTSSL_DEVICE int64_t edges_before(const Call& call, int32_t count) {
  __shared__ int64_t earlier_of_warp[kBlock / 32], count_of_warp[kBlock / 32];
  static_assert(kChunk == kBlock);
  const Tile<32> warp;
  const unsigned chunk = blockIdx.x / kChunk, piece = chunk * kChunk + threadIdx.x, number = threadIdx.x / 32;
  int64_t earlier = piece < blockIdx.x ? call.piece_edges[piece] : 0;
#pragma unroll 1
  for (unsigned other = threadIdx.x; other < chunk; other += kBlock) earlier += call.chunk_edges[other];
  earlier = warp.sum(earlier);
  const int64_t so_far = warp.running_sum<int64_t>(warp.lane % kRowLanes == 0 ? count : 0);
  if (warp.lane == 31) {
    earlier_of_warp[number] = earlier;
    count_of_warp[number] = so_far;
  }
  __syncthreads();
  int64_t before = so_far - count;
  for (unsigned other = 0; other < kBlock / 32; ++other) {
    before += earlier_of_warp[other] + (other < number ? count_of_warp[other] : 0);
  }
  return before;
}

// A block for each piece writes its new edges. Then comes a thread for each existing edge, and for each place of the
// padding. If the batch was refused or the edges do not fit, every float becomes NaN instead, on loops at node 0: a
// caller who drops the edges at -1 must still meet the NaN.
//   reads   what draw_kernel and walk_kernel read and write
//   writes  picked [new edges or capacity]; edge_logit, edge_score [E]
// Asked for four blocks on a multiprocessor, it would spill.
__global__ void __launch_bounds__(kBlock, 3) write_kernel(Call call) {
  const int64_t new_edges = call.header->new_edges, at = thread_number() - call.piece_count() * kBlock;
  const bool fails = has_failed(call) || new_edges > call.picked.count;
  if (fails && thread_number() == 0) call.header->failed = true;  // other threads fail with either value
  if (at >= 0) {
    write_existing(call, at, fails);
    if (at < call.picked.count && fails) call.picked.fill(at, call.batch.nodes > 0 ? 0 : -1, NAN);
    if (at < call.picked.count && !fails && at >= new_edges) call.picked.fill(at, -1, 0.0f);
    return;
  }
  const Piece piece = call.pieces[blockIdx.x];
  if (fails || !has_graph(call, piece)) return;
  const Seat seat(piece, threadIdx.x / kRowLanes);
  const int32_t count = seat.real ? call.row_edges[seat.node] : 0;
  const bool has_bits = piece.size <= kColumns && !uses_skip(call, piece);
  const uint64_t hits = has_bits ? call.hits[thread_number()] : 0;  // on its way during the barrier below
  const int64_t out = edges_before(call, count);
  if (uses_skip(call, piece)) {
    write_walk(call, piece, seat, count, out);
  } else {
    write_draw(call, piece, seat, hits, out);
  }
}

}  // namespace

void count_edges(const Call& call) {
  Call measured = call;
  begin_pass(call.queue, call.header, lay_out_saved(measured, 0));
  index_batch(call);
  launch_blocks(draw_kernel, call.piece_count(), kBlock, call);
  if (!call.any_skip) return;
  build_tables(call);
  launch_blocks(walk_kernel, blocks_for(call.piece_count() * kRows, kWalkers), kWalkers, call);
}

Status read_status(const Call& call) {
  Status status;
  check(cudaMemcpyAsync(&status, call.header, sizeof status, cudaMemcpyDeviceToHost, stream_of(call)));
  check(cudaStreamSynchronize(stream_of(call)));
  return status;
}

void write_edges(const Call& call) {
  const int64_t padding = call.settings.padded ? call.picked.count : 0;
  const int64_t blocks = call.piece_count() + blocks_for(padding > call.batch.edges ? padding : call.batch.edges);
  launch_blocks(write_kernel, blocks, kBlock, call);
}

}  // namespace textssl::cuda
