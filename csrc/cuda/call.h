// The sampler's passes on a GPU and the memory that they work on. torch allocates all of it.
// A small batch costs what its launches cost the host, so each pass is queued from C++ in one go.
#pragma once

#include <string>

#include "../common/problem.h"
#include "../common/sums.h"

namespace textssl::cuda {

constexpr int kRows = 32;       // of a piece, which is one block's share of a graph
constexpr int kColumns = 512;   // that stand in shared memory at once, and the bits that a row has for its edges
constexpr int kChunk = 256;     // pieces whose new edges are counted together
constexpr int kRun = 1024;      // nodes that one block sorts and scans
constexpr int kExactBins = 16;  // see NodeSums

struct Queue {
  int device;
  uintptr_t stream;
};

// An EdgeSet stays at least half empty.
TEXTSSL_INLINE int64_t edge_set_slots(int64_t edges) { return 2 * edges + 1; }

// Some nodes of one graph, from its node `row` on. The padding nodes count as graph B. A size of 0 means no work.
struct alignas(16) Piece {
  int32_t graph, first, size, row;
};

// One node's softmax. dgl_textssl/ops/threshold/problem.py says what the floats mean.
struct alignas(16) Row {
  float top, total, share;
  int32_t graph;
};

struct Header : Status {
  uint32_t runs;         // listed in Tables::runs
  uint32_t wide_groups;  // whether some group does not fit in 32 bits
};

// The orders in which the skip sampler sorts a graph's nodes. The odd ones go by group first.
enum Order { kByKey, kByGroupAndKey, kByQuery, kByGroupAndQuery, kLine, kByGroupAndLine, kOrders };

// A key's ordered bits in the high half and its node in the low half, so that atomicMax finds both. 0 means none.
using PackedKey = unsigned long long;

// Codes, which have a group's label in the high half and a float's order in the low half, and the node of each.
struct Sorted {
  uint64_t* code;
  int32_t* node;
};

// The skip sampler's tables, which cover the graphs of at least skip_from nodes. Backward reads those up to `value`.
struct Tables {
  Piece* runs;                     // [most_runs] in any order
  PackedKey *lead_max, *rest_max;  // [B] each graph's largest key, and its largest outside that key's group
  int32_t* label;                  // [N] the first node of each node's group
  Span* span;                      // [N] at a label: where that group stands in the orders by group
  uint8_t* inner;                  // [E] whether the edge adds a term to its row: same group, no self-loop, no repeat
  int32_t* node;                   // [kOrders, N] the sorted nodes
  float* value;                    // [kLine, N] their keys or queries

  uint32_t* slots;           // [2 N] a hash table of groups: N less the first node, or 0
  uint32_t* inner_top;       // [N] the ordered bits of the largest key at a row's inner edges, or 0
  Sides<double>* inner_sum;  // [N] the weights of those edges, shifted by that key
  int32_t* place;            // [N] where each node stands in its line
  Sorted sorted[2];          // [kOrders, N] each merge goes from one to the other

  // Each pass has its own prefix sums: forward over the two orders by key, and backward over the two by query.
  Sides<double>* within;      // [2, N] from the start of a run
  Sides<double>* run_offset;  // [2, run_slots] each run's total, and then the sum of the earlier runs
  uint32_t* scanned;          // [2, B] how many of a graph's runs are done
};

// The loss's gradient summed over a node's edges: as a row, on each side of the LeakyReLU, and as a key.
//
// The terms are floats and are added atomically as doubles, so their order shows only in a rare last bit of the
// result. With kExactBins each term goes to a bin by its exponent, in which sums of up to 2^14 terms are exact.
struct NodeSums {
  enum Part { kUpper, kLower, kKey, kParts };

  double* values;  // [N, kParts, bins]
  int bins;
};

// Passed by value to every kernel.
struct Call {
  Queue queue;
  Batch batch;
  Settings settings;
  bool any_skip;
  Picked picked;
  Tables tables;

  // What the forward pass saves. It starts as zeros.
  Header* header;
  Piece* pieces;                    // [piece_count]
  Row* rows;                        // [N]
  float* edge_score;                // [E]
  uint64_t* edge_bits;              // [N, kColumns / 64] see existing.cuh
  unsigned long long* edge_set;     // for large graphs: see edge_set.cuh
  unsigned long long* chunk_edges;  // [piece_count / kChunk + 1]

  // Forward.
  Seeds seed;
  uint64_t* hits;        // [piece_count, kRows, 8 lanes] what the draw leaves for the writing
  int32_t* row_edges;    // [N] each row's new edges, where `hits` has no bit for each
  int64_t* piece_edges;  // [piece_count]
  float* edge_logit;

  // Backward.
  Upstream upstream;
  Gradients gradients;
  NodeSums sums;

  // The host does not know the graphs' sizes. Numbering graph b's pieces from graph_ptr[b] / kRows + b leaves room for
  // them all, and likewise for its runs.
  TEXTSSL_INLINE int64_t piece_count() const { return batch.nodes / kRows + batch.graphs + 1; }
  TEXTSSL_INLINE int64_t run_slots() const { return batch.nodes / kRun + batch.graphs; }

  TEXTSSL_INLINE int64_t most_runs() const {
    const int64_t large = batch.nodes / (settings.skip_from + (settings.skip_from == 0));
    return batch.nodes / kRun + (large < batch.graphs ? large : batch.graphs);
  }
};

// Empty if the kernels can run on the device, else the cause and the remedy.
std::string probe(int device);

// Point the call's arrays into `memory` and return the bytes that they take. At address 0 that only measures.
int64_t lay_out_saved(Call& call, uintptr_t memory);
int64_t lay_out_forward(Call& call, uintptr_t memory);
int64_t lay_out_backward(Call& call, uintptr_t memory);

// Checks the batch, scores the rows and counts their new edges.
void count_edges(const Call& call);
// The only wait for the GPU. A call with a capacity does without it.
Status read_status(const Call& call);
void write_edges(const Call& call);
void write_gradients(const Call& call);

// The steps of those passes.

// Checks the batch, lists its pieces and marks its edges. After a refusal, later kernels return at once.
void index_batch(const Call& call);
void build_tables(const Call& call);

}  // namespace textssl::cuda
