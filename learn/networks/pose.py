from learn.network import Network as PoseNetwork  # noqa: F401
