"""What this CPU can run."""

from __future__ import annotations

CPU_HINT = "rebuild it without -march=native, or register a plainer build among its fallbacks"

_X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}

_features: frozenset[str] | None = None


def cpu_features() -> frozenset[str]:
    """The features as /proc/cpuinfo spells them. Empty where it does not say."""
    global _features
    if _features is None:
        _features = _read_features()
    return _features


def _read_features() -> frozenset[str]:
    try:
        # The kernel writes this file a core at a time, and the first is enough.
        with open("/proc/cpuinfo", "rb") as cpuinfo:
            for line in cpuinfo:
                if line.startswith((b"flags", b"Features")):
                    return frozenset(line.partition(b":")[2].decode().split())
    except OSError:
        pass
    return frozenset()


def missing_features(wanted: set[str]) -> list[str]:
    """Those of `wanted` that this CPU is known to lack."""
    if not wanted or not cpu_features():
        return []
    return sorted(wanted - cpu_features())


def supported_levels() -> list[str]:
    """The x86-64 levels that this CPU reaches, best first, as glibc-hwcaps folders name them."""
    levels: list[str] = []
    for level, features in _X86_LEVELS.items():
        if not cpu_features().issuperset(features.split()):
            break
        levels.insert(0, level)
    return levels
