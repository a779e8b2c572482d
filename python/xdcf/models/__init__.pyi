from .base import Model as Model
from .classical.biases import Biases as Biases
from .loading import load as load
from .rating_model import RatingModel as RatingModel
