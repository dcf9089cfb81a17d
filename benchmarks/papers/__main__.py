"""Each paper's method beside its controls, on a tiny model. An interrupted benchmark resumes.

    python benchmarks/papers distillation sophia

The seeds share a cold start. Each has its own training and held-out data. Seed 0 is for tuning.
"""

import argparse
import importlib
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
sys.path.append(str(FOLDER.parent))


def report(by_seed: list[dict[str, dict[str, float]]]) -> None:
    """The first variant is the method, and the first figure the one that it is judged by."""
    from over_seeds import with_interval

    ours, *_ = variants = list(by_seed[0])
    main, *others = by_seed[0][ours]
    scores = {name: np.array([own[name][main] for own in by_seed]) for name in variants}
    columns = ["Training", main, "Each seed", "The first row's lead", *others]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, own in scores.items():
        lead = with_interval(scores[ours] - own) if name != ours else ""
        means = (f"{np.mean([seed[name].get(key, np.nan) for seed in by_seed]):.3f}" for key in others)
        cells = [name, f"{own.mean():.3f}", ", ".join(f"{score:.3f}" for score in own), lead, *means]
        print(f"| {' | '.join(cells).replace('nan', '')} |", flush=True)


def main() -> None:
    names = sorted(path.stem for path in FOLDER.glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=names)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/papers"))
    arguments = parser.parse_args()
    from _trial import Trial

    for name in arguments.names:
        compare = importlib.import_module(name).compare
        report([compare(Trial(arguments.out.absolute(), name, seed)) for seed in arguments.seeds])


main()
