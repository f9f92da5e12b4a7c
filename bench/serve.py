"""Times the proxy and the store. Exits 1 if a target is missed.

proxy   latency and requests a second, beside a direct connection and the LiteLLM proxy
growth  the size of the store over a conversation of 200 turns
scale   import, export and the page's requests, with 100,000 trajectories
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import print_verdicts
from proxy import compare_proxies
from store import grow, scale
from traffic import Traffic

WORKLOADS = ["proxy", "growth", "scale"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run serve", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD", help="default: all")
    parser.add_argument("--quick", action="store_true", help="one short round, and 2,000 trajectories")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload `{min(unknown)}`; choose from {', '.join(WORKLOADS)}")
    return args


def main() -> int:
    args = parse_arguments()
    rounds, seconds, trajectories = (1, 1, 2_000) if args.quick else (3, 3, 100_000)
    all_met = True
    for name in args.workloads:
        with tempfile.TemporaryDirectory() as folder:
            scratch, traffic = Path(folder), Traffic()
            reports = {
                "proxy": compare_proxies(scratch, traffic, rounds, seconds),
                "growth": grow(scratch, traffic),
                "scale": scale(scratch, traffic, trajectories),
            }
            for verdicts in reports[name]:
                all_met &= print_verdicts(verdicts)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
