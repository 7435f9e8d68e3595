"""The program saves one plan of an answer. The files of the others differ from it in layout and size alone."""

import json

from caravan._api.process import run_json, scratch_folder
from caravan._api.records import Json


def plan_file_for(plan: Json, gpus: int, written: bytes) -> bytes:
    file = json.loads(written)
    prediction = {key: plan[key] for key in file["prediction"] if key in plan}
    if prediction == file["prediction"]:
        return written
    layout = {key: plan["layout"][key] for key in file["layout"]}
    file.update(job={**file["job"], "gpus": gpus}, layout=layout, prediction=prediction)
    file["software"].update(plan.get("software", {}))

    # An answer always lists each chunk's counts. A file lists them only where they are not what the framework does
    # by itself, since some frameworks take no such list.
    chunks = layout["layers_per_chunk"]
    if layout["recompute"] != "full" or layout["recomputed_per_chunk"] == chunks:
        layout["recomputed_per_chunk"] = []
    if len(chunks) == 1 or _usual_chunks(file) == chunks:
        layout["layers_per_chunk"] = []
    return (json.dumps(file, indent=2) + "\n").encode()


def _usual_chunks(file: Json) -> list[int]:
    layout = {**file["layout"], "layers_per_chunk": [], "recomputed_per_chunk": []}
    with scratch_folder() as scratch:
        path = scratch / "plan.json"
        path.write_text(json.dumps({**file, "layout": layout}))
        answer, _, _ = run_json(["estimate", f"--plan={path}"], scratch)
    chunks: list[int] = answer["layout"]["layers_per_chunk"]
    return chunks
