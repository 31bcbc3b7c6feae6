"""Time every case beside its peer, each fit in a new process, and print Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile

from benchmarks.cases import CASES

_DRAWS = 4000


def run(name, tool, purpose="time", environment=None, timeout=None):
    command = [sys.executable, "-m", "benchmarks.one_fit", name, tool, purpose]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
        timeout=timeout,
    )
    if done.returncode:
        raise SystemExit(f"{name} failed with {tool}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(name, tool, timeout=None):
    if CASES[name].cold:
        with tempfile.TemporaryDirectory() as empty:
            return run(
                name,
                tool,
                environment={
                    "NUMBA_CACHE_DIR": empty,
                    "PYTENSOR_FLAGS": f"base_compiledir={empty}",
                },
            )
    if timeout is None:  # Beside a fit that long, compiling takes no time.
        run(name, tool, "prime")
    return run(name, tool, timeout=timeout)


def cell(result):
    return (
        f"{result['seconds']:.1f} s, {result['ess'] / result['seconds']:,.0f} ESS/s, "
        f"{result['gigabytes']:.1f} GB"
    )


def compare(name):
    case, ours = CASES[name], measure(name, "ours")
    speed = ours["ess"] / ours["seconds"]
    limit = case.peer_patience and case.peer_patience * ours["seconds"]
    try:
        peer = measure(name, case.peer, limit)
        shown, ratio = cell(peer), f"{speed * peer['seconds'] / peer['ess']:.1f}×"
    except subprocess.TimeoutExpired:
        # A bound that credits the peer with finishing at once, with an ESS as large as its draws.
        shown, ratio = f"stopped after {limit:.0f} s", f"over {speed * limit / _DRAWS:.1f}×"
    print(
        f"| {name} | {cell(ours)} | {case.peer}: {shown} | {ratio} | {case.target:g}× |", flush=True
    )


if __name__ == "__main__":
    everything = [*CASES, "analyses"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(everything)}")
    chosen = parser.parse_args().cases or everything
    if unknown := set(chosen) - set(everything):
        parser.error(f"unknown case {unknown.pop()}")
    if fits := [name for name in chosen if name in CASES]:
        print("| Case | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    for name in fits:
        compare(name)
    if "analyses" in chosen:
        print(flush=True)
        subprocess.run([sys.executable, "-m", "benchmarks.analyses"], check=True)
