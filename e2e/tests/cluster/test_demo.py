"""`make demo` checks each of its cases as it shows them. Here it runs both ways."""

import sys

from demo.__main__ import POLICY, play
from demo.stages import NAMESPACE, in_cluster
from harness.programs import ROOT, run

ENV = {"PYTHONPATH": str(ROOT / "e2e")}


def test_the_demo_runs_in_the_cluster(cluster, capsys):
    try:
        play(in_cluster(cluster, POLICY))
    finally:
        cluster.kubectl("delete", "namespace", NAMESPACE, "--wait=false")
    shown = capsys.readouterr().out
    assert "The file is right" in shown and "upstream got   nothing" in shown


def test_the_demo_runs_with_no_cluster():
    shown = run(sys.executable, "-m", "demo", "--standalone", env=ENV).stdout
    assert "The file is right" in shown and "upstream got   nothing" in shown and "<CREDIT_CARD>" in shown
