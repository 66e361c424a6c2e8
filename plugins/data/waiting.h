#pragma once

#include <chrono>

namespace lz {

using Clock = std::chrono::steady_clock;

// How long an operator waits before it asks the host whether to give up.
inline constexpr std::chrono::milliseconds kPatience{50};

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// How long to wait next, with `seconds` left in all.
inline Clock::duration next_wait(double seconds) {
  const std::chrono::duration<double> left(seconds);
  return left < kPatience ? std::chrono::ceil<Clock::duration>(left) : kPatience;
}

}  // namespace lz
