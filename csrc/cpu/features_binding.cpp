// Forwards addresses to common/features.h. The Python side has checked types, shapes and layout.
#include "features.h"  // first, as it defines Where

#include "../common/features_binding.h"

namespace textssl::cpu {

void bind_messages(pybind11::module_& module) { bind_features(module); }

}  // namespace textssl::cpu
