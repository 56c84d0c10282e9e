from hypothesis import HealthCheck, settings

settings.register_profile(
    "pdp",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("pdp")
