from .comparison import Comparison as Comparison
from .comparison import compare as compare
from .validation.loading import load_method as load_method
from .validation.validate import Validation as Validation
from .validation.validate import validate as validate
