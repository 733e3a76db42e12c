"""Under steady load and a changing policy, the sidecar's memory and descriptors stay flat. `make soak` runs this."""

import os
import statistics
import time

import pytest

from harness import audit
from harness.canary import UNDISTURBED, CanaryAgent, policy

SECONDS = int(os.environ.get("OUTRIDER_SOAK_SECONDS", "900"))
SAMPLES = 30


@pytest.mark.long
@pytest.mark.disruptive  # the load clears the upstream's record
@pytest.mark.timeout(SECONDS + 600)
def test_memory_and_descriptors_stay_flat(namespace, upstream):
    agent = CanaryAgent(namespace, upstream)
    samples = []
    with agent.load(SECONDS + 600) as counts:
        started = time.monotonic()
        for edition in range(1, SAMPLES + 1):
            namespace.policy(policy(edition))
            time.sleep(max(0, started + SECONDS * edition / SAMPLES - time.monotonic()))
            samples.append(agent.pod.sidecar_usage())
            print(f"{time.monotonic() - started:4.0f} s  {samples[-1]}")
    print(dict(counts))
    assert set(counts) == UNDISTURBED
    assert agent.pod.sidecar_status()["restartCount"] == 0
    audit.check_stored(agent.pod)

    # The first third is left to caches and pools.
    middle, last = samples[SAMPLES // 3 : SAMPLES // 2], samples[-SAMPLES // 6 :]
    # Memory is in KiB.
    for measure, allowance in (("RssAnon", 1024), ("descriptors", 4)):
        before, after = (statistics.median(sample[measure] for sample in part) for part in (middle, last))
        assert after <= before + allowance, f"{measure} grew from {before} to {after}"
