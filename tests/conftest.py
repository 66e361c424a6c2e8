from hypothesis import HealthCheck, settings

# Seeded, and without deadlines: a test's verdict must not depend on how busy the machine is.
settings.register_profile(
    "lazyops",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("lazyops")
