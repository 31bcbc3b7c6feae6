"""Time every case beside its peer, each fit in a new process, and print Markdown tables."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.cases import CASES

_DRAWS = 4000


def run(name, tool, purpose, seed, environment, timeout=None):
    command = [sys.executable, "-P", "-m", "benchmarks.one_fit", name, tool, purpose, str(seed)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=timeout
    )
    if done.returncode:
        raise SystemExit(f"{name} failed with {tool}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(name, tool, seeds, release=None, timeout=None):
    folders = [*filter(None, [release]), str(Path(__file__).parents[1])]
    environment = {"PYTHONPATH": os.pathsep.join(folders)}
    if not CASES[name].cold and timeout is None:  # Beside a longer fit, compiling takes no time.
        run(name, tool, "prime", 1, environment)
    results = []
    for seed in range(1, seeds + 1):
        with tempfile.TemporaryDirectory() as empty:
            caches = {"NUMBA_CACHE_DIR": empty, "PYTENSOR_FLAGS": f"base_compiledir={empty}"}
            own = environment | (caches if CASES[name].cold else {})
            results.append(run(name, tool, "time", seed, own, timeout))
    return results


def seconds(results):
    return median(result["seconds"] for result in results)


def speed(results):
    return median(result["ess"] / result["seconds"] for result in results)


def cell(results):
    times = [result["seconds"] for result in results]
    spread = f" ({min(times):.1f} to {max(times):.1f})" if len(results) > 1 else ""
    memory = max(result["gigabytes"] for result in results)
    return f"{seconds(results):.1f} s{spread}, {speed(results):,.0f} ESS/s, {memory:.1f} GB"


def compare(name, seeds, release):
    case = CASES[name]
    ours = measure(name, "ours", seeds)
    if case.without:
        plain = measure(case.without, "ours", seeds)
        ratio = f"{seconds(ours) / seconds(plain):.1f} times the time"
        print(
            f"| {name} | {cell(ours)} | {case.without}: {cell(plain)} | {ratio} | 3 times |",
            flush=True,
        )
        return
    tool = "release" if release else case.peer
    limit = case.peer_patience * seconds(ours) if case.peer_patience and not release else None
    target = (
        f"{case.target:.2f} of the time" if case.cold else f"{0.9 if release else case.target:g}×"
    )
    try:
        peer = measure(name, tool, seeds, release, limit)
        shown = cell(peer)
        ratio = f"{speed(ours) / speed(peer):.1f}×"
        if case.cold:
            ratio = f"{seconds(ours) / seconds(peer):.2f} of the time"
    except subprocess.TimeoutExpired:
        # A bound that credits the peer with finishing at once, with an ESS as large as its draws.
        shown = f"stopped after {limit:.0f} s"
        ratio = f"over {speed(ours) * limit / _DRAWS:.1f}×"
    print(f"| {name} | {cell(ours)} | {tool}: {shown} | {ratio} | {target} |", flush=True)


if __name__ == "__main__":
    everything = [*CASES, "analyses"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(everything)}")
    parser.add_argument("--seeds", type=int, default=1, help="report the median of this many runs")
    parser.add_argument("--release", help="compare with the checkout in this folder instead")
    options = parser.parse_args()
    chosen = options.cases or everything
    if unknown := set(chosen) - set(everything):
        parser.error(f"unknown case {unknown.pop()}")
    compileall.compile_dir(
        Path(__file__).parents[1] / "multilevelcoda_pymc", quiet=1
    )  # as pip does
    if fits := [name for name in chosen if name in CASES]:
        print("| Case | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for name in fits:
        compare(name, options.seeds, options.release)
    if "analyses" in chosen:
        print(flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.analyses"], check=True)
