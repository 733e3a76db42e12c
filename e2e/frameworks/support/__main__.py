"""Runs jobs, one for each line of JSON on stdin, and prints a line with the outcome of each.

Importing a framework takes seconds, so one process stands for every replica. Each job brings its own environment,
makes its own clients, and has nothing of an earlier one but what is in the stores.
"""

import asyncio
import importlib
import json
import os
import sys
import traceback
from typing import Any
from unittest import mock

from pydantic import BaseModel

from .common import Options


def _root_cause(error: BaseException) -> BaseException:
    """An MCP session wraps whatever is raised inside it."""
    return _root_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _run(job: dict[str, Any]) -> dict[str, Any]:
    with mock.patch.dict(os.environ, job["env"]):
        entry = getattr(importlib.import_module(f".on_{job['framework']}", __package__), job["entry"])
        try:
            output = asyncio.run(asyncio.wait_for(entry(*job["arguments"], Options(**job["options"])), 60))
        except Exception as error:
            cause = _root_cause(error)
            traceback.print_exception(cause, limit=-5, chain=False)
            return {"error": f"{type(cause).__name__}: {cause}"}
    return {"output": output.model_dump() if isinstance(output, BaseModel) else output}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(_run(json.loads(line))), flush=True)
