from .fits.dipole import DipoleFit as DipoleFit
from .fits.dipole import fit_dipole as fit_dipole
from .fits.core import ModelFit as ModelFit
from .fits.core import cramer_rao as cramer_rao
from .fits.core import fit_model as fit_model
from .fits.galvanometer import GalvanometerFit as GalvanometerFit
from .fits.galvanometer import fit_galvanometer as fit_galvanometer
