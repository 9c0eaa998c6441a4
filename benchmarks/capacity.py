"""Score `tokenpager capacity` against load tests of real vLLM: python -m benchmarks.capacity [RECORDING...]"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from tests.capacity.recordings import FOLDER, UNDER, measured_limit, miss_shares, predict
from tests.diagnose.recordings import Recording
from tests.support.prometheus import running_prometheus


def score(prometheus, recorded, under):
    found, measured = predict(prometheus, recorded, under), measured_limit(recorded, under)
    limit, shares = found.limit, ", ".join(f"{rate:.2f}: {share:.0%}" for rate, share in miss_shares(recorded, under))
    error = limit.estimate / measured - 1 if limit.estimate and measured else None
    figures = [f"{value:.2f}" if value else "-" for value in (limit.estimate, limit.low, limit.high, measured)]
    told = ["-" if error is None else f"{error:+.0%}", found.bottleneck.code if found.bottleneck else "-", shares]
    print(f"| {' | '.join([recorded.name, f'{under} s', *figures, *told])} |")
    return error


def main(paths):
    print("| Mix | 95% of first tokens under | Predicted | Low | High | Measured | Error | Binds | Missed, by rate |")
    print("|---" * 9 + "|")
    errors = defaultdict(list)
    with running_prometheus() as prometheus:
        for recorded in map(Recording, map(Path, paths) if paths else sorted(FOLDER.glob("*.json.gz"))):
            prometheus.load(recorded.series(job=recorded.name))
            found = (score(prometheus, recorded, under) for under in (UNDER, 1))
            errors[str(recorded.data["mix"])] += [abs(error) for error in found if error is not None]
    for mix, each in errors.items():
        print(f"{mix}: the mean error is {fmean(each):.1%}, and the worst {max(each):.1%}" if each else f"{mix}: none")
    return int(not all(each and fmean(each) <= 0.2 for each in errors.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
