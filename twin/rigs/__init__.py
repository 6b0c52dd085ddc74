"""Motion rigs. Each is a path, along which a stage carries sensors or sources."""

from twin.registry import Registry
from twin.rigs.rig import Rig

RIGS: Registry[type[Rig]] = Registry(
    "rigs",
    {
        "fixed": "twin.rigs.fixed:Fixed",
        "track": "twin.rigs.track:Track",
        "arm": "twin.rigs.arm:Arm",
        "raster": "twin.rigs.raster:Raster",
        "tumble": "twin.rigs.tumble:Tumble",
        "path": "twin.rigs.path:TabulatedPath",
    },
)

__all__ = ["RIGS", "Rig"]
