from .scoring import calibration_table as calibration_table
from .scoring import evaluate as evaluate
from .scoring import score_lists as score_lists
from .scoring import score_rows as score_rows
