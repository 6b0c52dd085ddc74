"""Metal bodies that the other sources, and each other, magnetise and drive currents in.

Remanence is uniform, and the body's own permeability then redistributes it, as it does an induced
moment.

Each body fits the applied field over its surface with as many modes as that field needs. Beyond two
radii, its own field is a series of multipoles. Several bodies are magnetised in turn by all the
others, until the applied fields change by less than 1 part in 100,000.

A current through the hole of a ring, as in a toroid's winding, makes no field outside it, and the
field that it adds inside the metal is left out. Closer to a mesh than half a triangle, the field
may be a few percent off. The true field is infinite on a plate's edge; ours follows it to 1% down
to a hundredth of the thickness, and then levels off.

Balls in a steady field are solved in closed form, bodies of revolution by finite elements, and
plates and meshes for their surfaces. But for such a ball, a body's gradient is good to about 0.5%.
A body of revolution may be 10,000 times as large as it is thick, and a plate 100,000 times.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
