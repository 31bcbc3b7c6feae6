"""Time every case beside its peer and the release, each fit in a new process, as Markdown."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.cases import CASES

_STARTUP = 6  # seconds that a process is allowed before its clock starts
_PATIENCE = 3.5  # times our first fit, after which the peer of a large case is stopped
_STUCK = 20  # effective draws, below which a chain never left its start
_HEADINGS = (
    "| Case | Warm | Peer | Ratio (target) | Release | Ratio (target) | First fit "
    "| Peer's, release's | Share of the peer's |\n" + "|---" * 9 + "|"
)


@dataclass
class Runs:
    """Of one tool on one case. There are none of a model that it cannot fit."""

    cold: float | None = None  # seconds
    warm: list[dict[str, float]] = field(default_factory=list)


def run(name, tool, purpose, seed, environment, timeout=None):
    command = [sys.executable, "-P", "-m", "benchmarks.one_fit", name, tool, purpose, str(seed)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=timeout
    )
    if done.returncode and tool != "release":
        raise SystemExit(f"{name} failed with {tool}:\n{done.stderr}")
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def measure(name, tool, seeds, release=None, timeout=None):
    """One run with empty caches, which it fills for the others."""
    folders = [*filter(None, [release]), str(Path(__file__).parents[1])]
    is_only_primed = tool == "release" and CASES[name].is_large
    with tempfile.TemporaryDirectory() as empty:
        environment = {
            "PYTHONPATH": os.pathsep.join(folders),
            "NUMBA_CACHE_DIR": empty,
            "PYTENSOR_FLAGS": f"base_compiledir={empty}",
        }
        first = run(name, tool, "prime" if is_only_primed else "time", 1, environment, timeout)
        if first is None:
            return Runs()
        warm = [run(name, tool, "time", seed, environment) for seed in range(1, seeds + 1)]
    return Runs(None if is_only_primed else first["seconds"], warm)


def seconds(results):
    return median(result["seconds"] for result in results)


def speed(results):
    return median(result["ess"] / result["seconds"] for result in results)


def cell(results):
    times = [result["seconds"] for result in results]
    spread = f" ({min(times):.1f} to {max(times):.1f})" if len(results) > 1 else ""
    memory = max(result["gigabytes"] for result in results)
    return f"{seconds(results):.1f} s{spread}, {speed(results):,.0f} ESS/s, {memory:.1f} GB"


def against(ours, other, target):
    """The other's cell, and the ratio of speeds. Its stuck runs would only flatter ours."""
    sound = [result for result in other.warm if result["ess"] >= _STUCK]
    stuck = [f"{len(other.warm) - len(sound)} stuck"] if sound != other.warm else []
    if not sound:
        return "".join(stuck), ""
    ratio = speed(ours.warm) / speed(sound)
    return "; ".join([cell(sound), *stuck]), f"{ratio:.1f}× ({target:g})"


def compare(name, seeds, release):
    case = CASES[name]
    ours = measure(name, "ours", seeds)
    earlier = measure(name, "release", seeds, release) if release else Runs()
    limit = _PATIENCE * ours.cold + _STARTUP if case.is_large else None
    try:
        peer = measure(name, case.peer, 0 if limit or case.without else seeds, timeout=limit)
        firsts = [f"{peer.cold:.1f} s"]
        share = f"{ours.cold / peer.cold:.2f}"
    except subprocess.TimeoutExpired:
        peer = Runs()
        firsts = [f"over {limit - _STARTUP:.0f} s"]
        share = f"under {1 / _PATIENCE:.2f}"
    firsts += [f"{earlier.cold:.1f} s"] if earlier.cold else []
    shown, ratio = against(ours, peer, case.target)
    if case.without:
        plain = measure(case.without, "ours", seeds).warm
        shown = f"{cell(plain)} without"
        ratio = f"{seconds(ours.warm) / seconds(plain):.1f} times the time (3)"
    cells = [
        f"{name} ({case.peer})",
        cell(ours.warm),
        shown,
        ratio,
        *against(ours, earlier, case.gain),
        f"{ours.cold:.1f} s",
        ", ".join(firsts),
        share,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    everything = [*CASES, "analyses"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(everything)}")
    parser.add_argument(
        "--seeds", type=int, default=3, help="warm runs, of which the median counts"
    )
    parser.add_argument("--release", help="also compare with the checkout in this folder")
    options = parser.parse_args()
    chosen = options.cases or everything
    if unknown := set(chosen) - set(everything):
        parser.error(f"unknown case {unknown.pop()}")
    for folder in filter(None, [Path(__file__).parents[1], options.release]):
        compileall.compile_dir(Path(folder) / "multilevelcoda_pymc", quiet=1)  # as pip does
    if fits := [name for name in chosen if name in CASES]:
        print(_HEADINGS, flush=True)
    for name in fits:
        compare(name, options.seeds, options.release)
    if "analyses" in chosen:
        print(flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.analyses"], check=True)
