"""The unit suffixes that keys and column names carry, each with its size in SI."""

import math

MU_0 = 1.25663706127e-6  # T·m/A, CODATA 2022

_ANGLE = {"rad": 1.0, "mrad": 1e-3, "deg": math.pi / 180, "arcmin": math.pi / 10_800}
_LENGTH = {"m": 1.0, "km": 1e3, "cm": 1e-2, "mm": 1e-3, "um": 1e-6}
_TESLA = {"T": 1.0, "mT": 1e-3, "uT": 1e-6, "nT": 1e-9, "pT": 1e-12, "fT": 1e-15}
_FIELD = _TESLA | {"G": 1e-4, "mG": 1e-7}
_VOLTAGE = {"V": 1.0, "mV": 1e-3, "uV": 1e-6, "nV": 1e-9}


def _per(units: dict[str, float], denominator: str, size: float = 1.0) -> dict[str, float]:
    return {f"{name}_{denominator}": factor / size for name, factor in units.items()}


# The empty suffix lets a key stand with no unit.
UNITS: dict[str, dict[str, float]] = {
    "number": {"": 1.0},
    "fraction": {"": 1.0, "percent": 1e-2, "ppm": 1e-6},
    "length": _LENGTH,
    "angle": _ANGLE,
    "field": _FIELD,
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0},
    "frequency": {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6},
    "current": {"A": 1.0, "kA": 1e3, "mA": 1e-3, "uA": 1e-6},
    "voltage": _VOLTAGE,
    "resistance": {"ohm": 1.0, "kohm": 1e3},
    "inductance": {"H": 1.0, "mH": 1e-3, "uH": 1e-6},
    "area": {"m2": 1.0, "cm2": 1e-4, "mm2": 1e-6},
    "moment": {"Am2": 1.0, "mAm2": 1e-3, "uAm2": 1e-6, "nAm2": 1e-9},
    "speed": {"m_s": 1.0, "cm_s": 1e-2, "mm_s": 1e-3, "mm_min": 1e-3 / 60, "km_h": 1 / 3.6},
    "wavenumber": {"rad_m": 1.0},
    "conductivity": {"S_m": 1.0, "MS_m": 1e6},
    "temperature change": {"K": 1.0},
    "temperature rate": {"K_s": 1.0, "K_h": 1 / 3600},
    "angle per speed": _per(_ANGLE, "per_m_s"),
    "field rate": _per(_FIELD, "s") | _per(_FIELD, "h", 3600),
    "field density": _per(_FIELD, "rtHz"),
    "voltage density": _per(_VOLTAGE, "rtHz"),
    "field walk": _per(_FIELD, "rts"),
    "field per kelvin": _per(_FIELD, "K"),
    "fraction per kelvin": {"percent_K": 1e-2, "ppm_K": 1e-6},
}
