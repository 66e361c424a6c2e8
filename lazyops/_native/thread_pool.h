// The threads behind parallel_for. None starts before it is needed, and a forked child starts anew.
#pragma once

#include <cstdint>

namespace engine {

// The CPUs that this process may use, or OMP_NUM_THREADS if that is fewer.
int thread_limit();

// While the pool serves one caller, the others do their own work.
void parallel_for(int64_t count, int64_t grain, void (*body)(void*, int64_t, int64_t),
                  void* context);

}  // namespace engine
