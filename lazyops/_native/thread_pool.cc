#include "thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdlib>

namespace engine {
namespace {

// A few ranges a thread even out a slow or late one.
constexpr int kRangesPerThread = 4;
// Long enough to bridge the small operators between two large ones, since waking costs as much.
constexpr std::chrono::microseconds kSpinTime{200};

struct Job {
  void drain() {
    for (int64_t range; (range = next_range++) < ranges;) {
      body(context, start_of(range), start_of(range + 1));
    }
  }
  int64_t start_of(int64_t range) const {
    return count / ranges * range + std::min(range, count % ranges);
  }

  void (*body)(void*, int64_t, int64_t);
  void* context;
  int64_t count, ranges;
  std::atomic<int64_t> next_range{0};
};

struct Pool {
  std::atomic<bool> is_busy{false};
  bool has_started = false;
  std::atomic<Job*> job{nullptr};
  std::atomic<uint32_t> jobs_posted{0};
  std::atomic<int> working{0}, sleeping{0};
  std::atomic<int> limit{0};
} pool;

void wait_for_job(uint32_t seen) {
  const auto until = std::chrono::steady_clock::now() + kSpinTime;
  // Yielding gives the CPU to a thread that has work, such as one of the BLAS's.
  while (pool.jobs_posted == seen && std::chrono::steady_clock::now() < until) sched_yield();
  pool.sleeping++;
  while (pool.jobs_posted == seen) {
    syscall(SYS_futex, &pool.jobs_posted, FUTEX_WAIT_PRIVATE, seen, nullptr);
  }
  pool.sleeping--;
}

void* work(void*) {
  for (;;) {
    const uint32_t seen = pool.jobs_posted;
    pool.working++;
    if (Job* job = pool.job) job->drain();
    pool.working--;
    wait_for_job(seen);
  }
  return nullptr;
}

// A thread that fails to start only leaves more for the caller to do.
void start_workers() {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (int i = 1; i < thread_limit(); i++) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, work, nullptr) != 0) break;
    pthread_setname_np(thread, "lazyops");
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pool.has_started = true;
}

}  // namespace

int thread_limit() {
  if (const int known = pool.limit.load(std::memory_order_relaxed)) return known;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
  cpu_set_t cpus;
  int limit = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
  const char* setting = getenv("OMP_NUM_THREADS");
  if (setting && atoi(setting) > 0) limit = std::min(limit, atoi(setting));
  return pool.limit = limit;
}

void parallel_for(int64_t count, int64_t grain, void (*body)(void*, int64_t, int64_t),
                  void* context) {
  const int threads = thread_limit();
  const int64_t ranges =
      std::min<int64_t>(count / std::max<int64_t>(grain, 1), threads * kRangesPerThread);
  if (threads < 2 || ranges < 2 || pool.is_busy.exchange(true)) return body(context, 0, count);
  if (!pool.has_started) start_workers();
  // Three ranges on two threads would leave one idle for a third of the time.
  Job job{body, context, count, ranges > threads ? ranges - ranges % threads : ranges};
  pool.job = &job;
  pool.jobs_posted++;
  if (pool.sleeping) syscall(SYS_futex, &pool.jobs_posted, FUTEX_WAKE_PRIVATE, INT_MAX);
  job.drain();
  pool.job = nullptr;
  while (pool.working) sched_yield();
  pool.is_busy = false;
}

}  // namespace engine
