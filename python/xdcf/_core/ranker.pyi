from xdcf.arrays import Codes, Doubles, Floats, Levels

BLEND_UNITS: int
HEAD_ROWS: int
SAMPLED_ROWS: int
SKETCH_RANK: int

class Scorer:
    def __init__(self, signals: object, /) -> None: ...
    def features(self) -> tuple[list[str], list[bool]]: ...  # their names, and which are cheap
    def top(
        self,
        query: object,
        retrieval: object,
        depth: int,
        seen_depth: int,
        second_stage: object,
        k: int,
        threads: int,
        /,
    ) -> tuple[Codes, Floats, Levels, Codes]: ...
    def write_examples(
        self,
        query: object,
        retrieval: object,
        depth: int,
        seen_depth: int,
        answers: object,
        seed: int,
        out: object,
        threads: int,
        /,
    ) -> None: ...

def blend_gradient(
    weights: Floats, examples: object, tail: float, anchors: Floats, lists: Codes, threads: int, /
) -> Doubles: ...
def blend_outputs(weights: Floats, examples: object, lists: Codes, threads: int, /) -> Floats: ...
