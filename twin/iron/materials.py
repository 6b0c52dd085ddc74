"""Named materials, at 20 °C and in a weak field. These are the figures' sources.

- The permeabilities of 1010 steel (at 2 mT), aluminium and copper; brass is taken as copper:
  https://www.liquisearch.com/permeability_electromagnetism/values_for_some_common_materials
- The conductivities of the steels, aluminium and copper:
  https://id.scribd.com/document/100755633/Resist-i-Vity
- Mild steel's saturation is that of Armco iron: http://www.fieldp.com/magneticproperties.html
- The permeability of annealed 304, which heavy cold work raises to 2 or more:
  https://fr.scribd.com/document/185368332/magneticpermeability-1
- Mu-metal: the "Mu Metal" block of FEMM, from the first and last points of its B–H curve.
- N87 ferrite, with its saturation at 100 °C: the EPCOS figures in `magnetics/mat/epcos.m` of
  https://github.com/goose1987/buck-CC-CV
- C26000 brass: Olin Brass's data sheet, at
  http://olinbrass.com/resources/alloy-data-specifications/C26000-%28ASTM-B36%29-Cartridge-Brass
"""

from typing import Literal, NamedTuple

MaterialName = Literal[
    "mild-steel", "stainless-steel", "mu-metal", "ferrite", "aluminium", "copper", "brass"
]


class Material(NamedTuple):
    mu_r: float
    conductivity: float  # S/m
    saturation: float | None = None  # T; None if it is not magnetic


MATERIALS: dict[MaterialName, Material] = {
    "mild-steel": Material(100, 6.99e6, 2.12),
    "stainless-steel": Material(1, 1.45e6),
    "mu-metal": Material(80_000, 1.8e6, 0.66),
    "ferrite": Material(2200, 0.1, 0.39),
    "aluminium": Material(1, 3.5e7),
    "copper": Material(1, 5.8e7),
    "brass": Material(1, 1.62e7),
}
