"""The rules by which the load benchmark credits a size with a rate, and by which its runs agree."""

from dataclasses import replace

import pytest

from load import agreement, capacity
from load.histogram import Histogram
from load.presets import PRESETS
from load.results import NGINX, OUTRIDER, Round, Section

CORES = {"small": 0.1, "medium": 0.5, "large": 2}


def ladder(cpu=200):
    """Every step arrives in full, at so many microseconds for a request. Locust's own tail is awful throughout."""
    section = Section("sizing", facts={size: {"cpu_limit": CORES[size]} for size in PRESETS})
    for body in capacity.BODIES:
        for rate in capacity.RATES:
            for route in (NGINX, *PRESETS):
                cost = 100 if route == NGINX else cpu
                measured = Round(rate, 0, 1, 1e5, 1e5, 1e6, 1e6, cost, throttled_periods=0, own_p99=250)
                for _ in range(3):
                    section.add(capacity.case(body, rate), route, measured)
    return section


def spoil(section, rate, route, rounds=3, **figures):
    kept = section.cases[capacity.case("200 B", rate)][route]
    kept[:rounds] = [replace(each, **figures) for each in kept[:rounds]]
    return section


def held(section, size):
    return capacity.capacity(section, "200 B", size)[:2]


def test_a_size_holds_what_fits_its_cpu_whatever_locusts_tail_is():
    assert [held(ladder(), size) for size in PRESETS] == [(300, "CPU"), (2000, None), (2000, None)]
    assert capacity.capacity(ladder(), "200 B", "large").extrapolated == pytest.approx(8000)


@pytest.mark.parametrize(
    ("rounds", "figures", "expected"),
    [
        (1, {"errors": 1}, (300, "errors")),
        (2, {"throttled_periods": 1}, (300, "throttled")),
        (2, {"own_p99": 10_000}, (300, "latency")),
        (1, {"throttled_periods": 5, "own_p99": 10_000}, (2000, None)),
    ],
)
def test_one_error_ends_the_climb_but_one_slow_round_does_not(rounds, figures, expected):
    assert held(spoil(ladder(), 1000, "medium", rounds, **figures), "medium") == expected


def test_a_step_that_the_machine_cannot_drive_counts_for_no_size():
    section = spoil(ladder(), 2000, "large", seconds=1.2)
    assert held(section, "medium") == held(section, "large") == (1000, None)


def test_a_throttled_size_that_falls_behind_costs_the_others_nothing():
    assert held(spoil(ladder(), 2000, "medium", seconds=2, throttled_periods=9), "large") == (2000, None)


def disagreements(folder, *sizings, loopback_cpu=(200, 200, 200)):
    runs = [folder / str(number) for number in range(len(sizings))]
    for run, sizing, cpu in zip(runs, sizings, loopback_cpu, strict=True):
        sizing.save(run)
        for name in ("hop", "tls"):
            rounds = {route: [Round(1, 0, 1, 1, 1, 1, 1, cost)] for route, cost in ((NGINX, 100), (OUTRIDER, cpu))}
            Section(name, {"200 B": rounds}).save(run)
    return "\n".join(agreement.disagreements(agreement.compare(runs)))


def test_runs_agree_within_one_step_and_a_fifth(tmp_path):
    assert not disagreements(tmp_path, ladder(), ladder(235), spoil(ladder(), 2000, "medium", errors=1))


def test_runs_disagree_on_two_steps_on_a_larger_size_that_holds_less_and_on_cpu(tmp_path):
    same = ladder(), ladder()
    assert "more than one step" in disagreements(tmp_path, *same, spoil(ladder(), 1000, "medium", errors=1))
    assert "`large` holds less" in disagreements(tmp_path, *same, spoil(ladder(), 2000, "large", errors=1))
    assert "pod, 200 B: from 2.00 to 2.50" in disagreements(tmp_path, *same, ladder(250))
    assert "on loopback" in disagreements(tmp_path, *same, ladder(), loopback_cpu=(200, 200, 250))


def test_the_bound_at_p99_is_of_the_round_alone():
    def metrics(fast, slow):
        counts = {"0.001": fast, "0.01": fast + slow, "+Inf": fast + slow}
        lines = [f'outrider_added_latency_seconds_bucket{{le="{bound}"}} {count}' for bound, count in counts.items()]
        return Histogram.parse("\n".join([*lines, "outrider_added_latency_seconds_sum 0.5"]))

    assert metrics(99, 51).since(metrics(0, 50)).bound(0.99) == 0.001
    assert metrics(98, 52).since(metrics(0, 50)).bound(0.99) == 0.01
