from . import datasets as datasets
from . import split as split
from .description import Description as Description
from .ratings import Ratings as Ratings
from .reading.api import combine as combine
from .reading.api import read as read
from .scale import Scale as Scale
