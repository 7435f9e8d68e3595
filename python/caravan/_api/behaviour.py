"""What Python's result types have beyond their JSON. The class of the same name in results.py derives from each."""

import os
from pathlib import Path

from caravan._api.errors import InputError
from caravan._api.plan_file import plan_file_for
from caravan._api.records import Context, Json, Record


class Plan(Record):
    model: str | None
    cluster: str | None
    gpus: int

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        layout = json["layout"]
        return {**context, "gpus": layout["tp"] * layout["cp"] * layout["pp"] * layout["dp"]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan file that `export`, `estimate` and `caravan train --plan` read."""
        Path(path).expanduser().write_bytes(self._file())

    def _file(self) -> bytes:
        written: bytes | None = self._context.get("plan_file")
        if written is None:
            raise InputError(
                "this plan has no plan file: get it from plan() or estimate(), pick its offer with rent(choose=...), "
                "or write it with size(out=...)"
            )
        return plan_file_for(self.json, self.gpus, written)


class Ranking(Record):
    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {**super()._widen(json, context), "model": json["model"], "cluster": json["cluster"]}


class Estimate(Ranking):
    pass


class Remedy(Record):
    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {**context, "plan_file": None}  # the change may be to the software


class Launch(Record):
    def __str__(self) -> str:
        text: str = self.json["text"]
        return text


class Catalog(Record):
    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {"machines": json["machines"]}


class Offer(Record):
    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        hardware: Json = context["machines"][json["machine"]]
        return hardware


class Rental(Record):
    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {**context, "model": json["model"], "choice": json.get("choice")}


class Comparison(Rental):
    pass


class RentOption(Record):
    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return context if json == context["choice"] else {"model": context["model"]}  # the plan file is the choice's
