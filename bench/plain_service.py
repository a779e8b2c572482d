"""The peer of `xdcf serve`: a plain FastAPI endpoint around implicit's ``recommend``."""

import os
import pickle
from pathlib import Path

from fastapi import FastAPI

model, matrix, user_codes, items = pickle.loads(Path(os.environ["PEER_FILE"]).read_bytes())
app = FastAPI()


def entries(user, k):
    code = user_codes[user]
    found, scores = model.recommend(code, matrix[code], N=k)
    pairs = zip(found.tolist(), scores.tolist(), strict=True)
    return {"items": [{"item": items[item], "score": score} for item, score in pairs]}


@app.get("/threads/v1/recommend")
def in_a_thread(user: str, k: int = 10):
    return entries(user, k)


@app.get("/loop/v1/recommend")
async def in_the_loop(user: str, k: int = 10):
    return entries(user, k)
