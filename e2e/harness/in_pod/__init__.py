"""Programs that the tests run inside pods. Each is one file, passed to the pod's Python as text."""

from pathlib import Path


def program(name: str, *args: str) -> list[str]:
    """The command that runs one of them."""
    return ["python", "-c", Path(__file__).with_name(f"{name}.py").read_text(), *args]
