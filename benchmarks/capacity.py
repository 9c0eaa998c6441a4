"""Score `tokenpager capacity` against load tests of real vLLM: python -m benchmarks.capacity [RECORDING...]"""

import sys
from pathlib import Path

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
    return error is not None and abs(error) <= 0.2


def main(paths):
    print("| Mix | 95% of first tokens under | Predicted | Low | High | Measured | Error | Binds | Missed, by rate |")
    print("|---" * 9 + "|")
    passed = True
    with running_prometheus() as prometheus:
        for recorded in map(Recording, map(Path, paths) if paths else sorted(FOLDER.glob("*.json.gz"))):
            prometheus.load(recorded.series(job=recorded.name))
            passed &= score(prometheus, recorded, UNDER)
            passed &= score(prometheus, recorded, 1)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
