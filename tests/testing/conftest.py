from tests.cluster import cluster, postgres  # noqa: F401
