"""What is asked of a recommender, and its answer: a ``Query`` gives ``Lists``."""
