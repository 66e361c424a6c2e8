// Shape rules for operators whose run cannot serve as one, since it uses a resource or waits.
#pragma once

#include "common/operator.h"

namespace lz {

// Every output has this dtype and these sizes.
template <class T, int64_t... kSizes>
LzStatus always(LzCall* call) {
  const int64_t shape[] = {kSizes..., 0};
  for (int index = 0; index < call->num_outputs; index++) {
    if (!call->host->output(call, index, dtype_of<T>(), sizeof...(kSizes), shape)) return LZ_FAILED;
  }
  return LZ_OK;
}

inline LzStatus makes_resource(LzCall* call) {
  return !call->num_outputs || call->host->output(call, 0, LZ_RESOURCE, 0, nullptr) ? LZ_OK
                                                                                    : LZ_FAILED;
}

// Output i is like input i + 1.
inline LzStatus like_inputs_after_first(LzCall* call) {
  for (int index = 0; index < call->num_outputs; index++) {
    if (!call->host->update(call, index, index + 1)) return LZ_FAILED;
  }
  return LZ_OK;
}

}  // namespace lz
