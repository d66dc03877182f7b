// The CUDA kernel's passes and the memory that they work on. torch allocates all of it.
// A small batch costs what its launches cost the host, so each pass is queued from C++ in one go.
#pragma once

#include <string>

#include "../common/problem.h"
#include "../common/sums.h"

namespace textssl::cuda {

// The rows of Tables::sorted. A code is a graph or label in the high half, and a float's order in the low half.
enum Order { kByValue, kByGroupAndValue, kLine, kByGroupAndLine };
constexpr int kSumOrders = 2, kAllOrders = 4;
constexpr int kChunk = 256;       // rows whose new edges are counted together
constexpr int kScanBlock = 1024;  // places in one segment of the skip sampler's scan

// A key's ordered bits in the high half and its node in the low half, so that atomicMax finds both. 0 means none.
using PackedKey = unsigned long long;

TEXTSSL_INLINE int64_t scan_segments(const Batch& batch) { return batch.nodes / kScanBlock + batch.graphs; }

// Codes, and where each one stood before the sort.
struct Sorted {
  int64_t *code, *place;
};

// The skip sampler's tables, which cover the graphs of at least skip_from nodes.
struct Tables {
  uint32_t* slots;                 // [2 N] a hash table of groups: N less the first node, or 0
  int32_t* label;                  // [N] the first node of each node's group
  int64_t *code, *node;            // [orders, N] the sorted codes and their nodes
  PackedKey *lead_max, *rest_max;  // [B] each graph's largest key, and its largest outside that key's group
  float* value;                    // [2, N] the keys (backward: the queries) in the first two orders
  Sides<double>* before;           // [2, N + B] the prefix sums of their factors
  Sides<double>* segment_total;    // [2, scan_segments]
  int32_t* outsiders_before;       // [N] in the order kByGroupAndLine, forward only
};

struct Queue {
  int device;
  uintptr_t stream;
};

// Passed by value to every kernel.
struct Call {
  Queue queue;
  Batch batch;
  Settings settings;
  bool is_forward, any_skip;
  Saved saved;
  Picked picked;
  Tables tables;
  Sorted spare;    // for the sorts
  int64_t zeroed;  // the bytes at the start of the working memory that the backward pass clears

  // Forward.
  int64_t* existing;                // [E] dst * N + src, sorted
  int64_t* offset;                  // [1 + N] each row's new edges, then where they start
  unsigned long long* chunk_edges;  // [N / kChunk + 1]
  Seeds seed;
  float* edge_logit;

  // Backward.
  Upstream upstream;
  Gradients gradients;
  float* row_scale;              // [N] each row's grad over its total
  float* term;                   // [E + new edges] what each edge adds to its key's gradient
  uint32_t* peak;                // [N] the bits of each key's largest term
  unsigned long long* term_sum;  // [N] its terms' sum, in fixed point
};

// Empty if the kernels can run on the device, else the cause and the remedy.
std::string probe(int device);

// Point the call's arrays into `memory` and return the bytes that they take. At address 0 that only measures.
int64_t lay_out_forward(Call& call, uintptr_t memory);
int64_t lay_out_backward(Call& call, uintptr_t memory);

// Checks the batch, scores the rows and counts their new edges.
void count_edges(const Call& call);
// The only wait for the GPU. A call with a capacity does without it.
Status read_status(const Call& call);
void write_edges(const Call& call);
void write_gradients(const Call& call);

// The steps of those passes.

// Sorts the existing edges, checks the batch and fills saved.row_ptr. After a refusal, later kernels return at once.
void index_batch(const Call& call);
void build_tables(const Call& call);
// Sorts each of `rows` rows of `count` codes, stably.
void sort_rows(const Call& call, Sorted result, int64_t rows, int64_t count);
void sort_existing(const Call& call);

}  // namespace textssl::cuda
