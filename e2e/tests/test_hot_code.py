"""The linker passes over a line of its script that names no function, so only this shows when the script is stale."""

import fnmatch

import pytest

from harness.programs import IS_PGO, PROFILE, ROOT, binary, run, tool


@pytest.mark.skipif(PROFILE != "release" or IS_PGO, reason="only a release build without PGO is ordered by name")
def test_the_linker_script_still_names_nine_in_ten_of_our_hot_functions() -> None:
    script = (ROOT / "sidecar/proxy/hot-code.ld").read_text().splitlines()
    patterns = [line.removeprefix(".text.") for line in script if line.startswith(".text.") and "outrider" in line]
    symbols = run(tool("nm"), "--format=just-symbols", binary("outrider")).stdout.splitlines()
    ours = [symbol for symbol in symbols if "outrider" in symbol]
    stale = [pattern for pattern in patterns if not fnmatch.filter(ours, pattern)]
    assert len(stale) * 10 < len(patterns), "run `make hot-code PROFILE=release`"
