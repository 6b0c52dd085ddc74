from .live.viewing import View as View
from .live.viewing import view as view
from .reports.pictures import show as show
from .comparison import Comparison as Comparison
from .comparison import compare as compare
from .validation.loading import load_method as load_method
from .validation.validate import Validation as Validation
from .validation.validate import validate as validate
