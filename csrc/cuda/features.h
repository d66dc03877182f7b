// How the kernels of common/features.h run on a GPU.
// The message sums and the embedding's gradient use atomic additions, so like torch's they vary in the last bits.
// An edge that names a node out of range is left out, as refusing it would mean waiting for the GPU.
#pragma once

#include "../common/features.h"
#include "call.h"

namespace textssl {

struct Where {
  cuda::Queue place;
};

}  // namespace textssl
