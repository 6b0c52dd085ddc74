from .ball import IronBall as IronBall
from .base import Iron as Iron
from .base import Magnetised as Magnetised
from .coupling import magnetise as magnetise
from .coupling import moments as moments
from .limits import check_range as check_range
from .plate import IronPlate as IronPlate
