"""The kernels under weak memory: every barrier, release and acquire is needed, and none is missing.

A run that times out proves nothing, since a busy machine looks the same.
"""

import contextlib
import re
import subprocess

import pytest
from built import ROOT, on_stand_in

SLOTS = "slots are used again and again*"
WALKER = "the walker sums small and large calls"
PACKETS = "the packet kernel sums in two shots"
BULK = "the bulk kernel sums in two shots"
WALKER_LENDS = "memory that the walker lent is overwritten*"
BULK_LENDS = "memory that the bulk kernel lent is overwritten*"
GROUP = "a block reads what another wrote*"
TAKEN_BACK = "a rank that reads lent memory fails*"
GIVES_UP = "a peer that gives up between the two shots*"
GATHER = "a root gathers from two peers*"
DISAGREE = "ranks that disagree get NaN*"
ABORT = "an abort ends blocks that wait for another block*"
LONG_LANE = "a lane with more steps than a block caches*"
REPORT = "the host reads a whole report*"

# By file, in the order of the source: the case that fails without each.
ORDERINGS = {
    "block.cuh": [WALKER_LENDS],
    "bulk.cuh": [TAKEN_BACK, BULK],
    "finish.cuh": [TAKEN_BACK, DISAGREE, BULK],
    "move.cuh": [SLOTS, SLOTS, TAKEN_BACK, SLOTS, SLOTS],
    "straight.cuh": [BULK_LENDS, BULK],
    "wait.cuh": [REPORT, REPORT],
    "walk.cuh": [GROUP, GROUP],
}
BARRIERS = {
    "bulk.cuh": [BULK],
    "finish.cuh": [DISAGREE],
    "move.cuh": [WALKER, WALKER, WALKER, TAKEN_BACK, GATHER],
    "packets.cuh": [PACKETS, GIVES_UP],
    "walk.cuh": [WALKER, TAKEN_BACK, ABORT, LONG_LANE, WALKER],
}
ORDERING = r"\b(load_acquire|store_release|fence|fence_release|increment)\("
BARRIER = r"\bbarrier(_any)?\("


def sites(pattern: str) -> dict[str, list[int]]:
    """The lines that match, by file. The stand-in names a call by its line, so each has its own."""
    found: dict[str, list[int]] = {}
    for path in sorted((ROOT / "kernels/cuda").glob("*.cu*")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            matches = re.findall(pattern, line.partition("//")[0])
            if matches and path.name != "primitives.cuh":
                found.setdefault(path.name, []).extend(number for _ in matches)
    return found


def pairs(pattern: str, cases: dict[str, list[str]]) -> list[tuple[str, str]]:
    return [
        (f"{name}:{line}", case)
        for name, lines in sites(pattern).items()
        for line, case in zip(lines, cases.get(name, []), strict=False)
    ]


def run(case: str, seconds: float = 120, **variables: str) -> subprocess.CompletedProcess[str]:
    program = "tests/stand_in_test" if case == REPORT else "tests/gpu_test"
    return on_stand_in(program, f"--test-case={case}", seconds=seconds, **variables)


def expect_pass(count: int, *words: str, **variables: str) -> None:
    done = on_stand_in("tests/gpu_test", *words, seconds=600, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(rf"test cases: +{count} \| +{count} passed", done.stdout), done.stdout
    print(done.stdout)


def expect_failure(case: str, evidence: str, **variables: str) -> None:
    """Threads run in a random order, so a run may get away with it, or hang."""
    for seed in range(1, 13):
        with contextlib.suppress(subprocess.TimeoutExpired):
            # Ringlet's own timeout would leave NaN, which is a wrong value too. So it comes later.
            done = run(case, 3 * seed, STAND_IN_SEED=str(seed), TEST_TIMEOUT="600", **variables)
            if done.returncode != 0 and (found := re.search(evidence, done.stdout + done.stderr)):
                return print(f"seed {seed}: {found[0]}")
    pytest.fail(f'"{case}" does not fail: find a case that does, or remove what is not needed')


def test_each_has_a_case() -> None:
    for pattern, cases in ((ORDERING, ORDERINGS), (BARRIER, BARRIERS)):
        found = sites(pattern)
        assert {name: len(lines) for name, lines in found.items()} == {
            name: len(own) for name, own in cases.items()
        }
        assert all(len(set(lines)) == len(lines) for lines in found.values())


@pytest.mark.parametrize("threads", ["64", "512"])
def test_the_cases_pass_under_weak_memory(threads: str) -> None:
    cases = {case for own in (*ORDERINGS.values(), *BARRIERS.values()) for case in own} - {REPORT}
    if threads == "512":
        cases -= {LONG_LANE}  # it has 17 ranks
    variables = {"STAND_IN_WEAK_MEMORY": "1", "STAND_IN_THREADS": threads}
    expect_pass(len(cases), "--test-case=" + ",".join(cases), **variables)


def test_a_soak_passes_under_weak_memory() -> None:
    expect_pass(1, "--test-case=a soak*", STAND_IN_WEAK_MEMORY="1", TEST_SOAK_ROUNDS="60")


def test_full_blocks_give_the_walkers_bits() -> None:
    expect_pass(1, "--test-case=they give the walker's bits*", STAND_IN_THREADS="512")


def test_full_blocks_have_few_barriers_and_trips() -> None:
    expect_pass(2, "--test-suite=full blocks", "--no-skip", STAND_IN_THREADS="512")


@pytest.mark.parametrize(("site", "case"), pairs(ORDERING, ORDERINGS))
def test_a_weakened_release_or_acquire_gives_a_wrong_value(site: str, case: str) -> None:
    expect_failure(case, "wrong value.*", STAND_IN_WEAKEN=site)


@pytest.mark.parametrize(("site", "case"), pairs(BARRIER, BARRIERS))
def test_a_missing_barrier_gives_a_wrong_value_or_a_fault(site: str, case: str) -> None:
    """Most barriers hand over pointers or a vote, so the stand-in often sees the fault first."""
    evidence = r"wrong value.*|stand-in: ringlet_\w+ on GPU.*"
    expect_failure(case, evidence, STAND_IN_SKIP_BARRIER=site, STAND_IN_THREADS="96")
