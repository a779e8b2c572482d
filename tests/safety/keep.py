"""Write the kept model files that are missing: ``python -m tests.safety.keep``.

They prove that later releases open earlier files, so one that a release wrote is never replaced.
"""

import json
from pathlib import Path

from tests.contract.registry import MODELS
from tests.safety.tiny import PAIRS, answers, fitted

KEPT = Path(__file__).parent / "kept"

if __name__ == "__main__":
    KEPT.mkdir(exist_ok=True)
    for name in MODELS:
        if not (KEPT / f"{name}.xdcf").exists():
            fitted(name).save(KEPT / f"{name}.xdcf")
            expected = {"pairs": PAIRS.to_dict("list"), "answers": answers(fitted(name))}
            (KEPT / f"{name}.json").write_text(json.dumps(expected) + "\n")
