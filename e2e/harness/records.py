"""Reads audit records as decisions: an exchange that has several records is one decision."""

from collections.abc import Iterable
from typing import Any

Record = dict[str, Any]

VERDICTS = ["Allow", "Warn", "Rewrite", "Block"]


def decisions(records: Iterable[Record]) -> list[Record]:
    """One for each id, in the order of their first records, with the findings and calls of them all."""
    by_id: dict[str, Record] = {}
    for record in records:
        earlier = by_id.get(record["id"], {})
        if record["seq"] <= earlier.get("seq", 0):
            continue  # Printed again after a kill.
        whole = earlier | record
        if earlier and VERDICTS.index(earlier["verdict"]) > VERDICTS.index(record["verdict"]):
            whole |= {key: earlier[key] for key in ("verdict", "rule", "tool") if key in earlier}
        for key in {"findings", "tools"} & whole.keys():
            whole[key] = earlier.get(key, []) + record.get(key, [])
        if "open" not in record:
            whole.pop("open", None)
        by_id[record["id"]] = whole
    return list(by_id.values())
