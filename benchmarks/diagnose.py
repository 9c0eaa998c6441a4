"""Score `tokenpager diagnose` on real vLLM under induced faults: python -m benchmarks.diagnose [RECORDING...]"""

import sys
from pathlib import Path

from tests.diagnose.recordings import BUSY, FAULTS, HELD_OUT, LIGHT, Recording
from tests.support.prometheus import running_prometheus
from tokenpager.live.history import words
from tokenpager.live.history.diagnose import diagnose


def score(prometheus, recording):
    print(f"\n{recording.name}, vLLM {recording.data['vllm']}\n")
    print("| Induced | Mean end-to-end time | Verdict | Causes, in order | Right |\n|---|---|---|---|---|")
    prometheus.load(recording.series())
    for case in recording.cases():
        (found,) = diagnose(prometheus, case.periods, target=case.job).diagnoses
        first = found.causes[0].code if found.causes else None
        times = " to ".join(words.seconds(samples.latency or 0) for samples in (found.before, found.now))
        causes = ", ".join(f"{cause.code} {cause.share:.0%}" for cause in found.causes)
        print(f"| {case.name} | {times} | {found.verdict} | {causes} | {'yes' if first == case.cause else 'NO'} |")
        yield case, first == case.cause


def main(paths):
    passed = True
    with running_prometheus() as prometheus:
        for recording in (Recording(Path(path)) for path in paths or [HELD_OUT, FAULTS, BUSY, LIGHT]):
            results = list(score(prometheus, recording))
            faults = [right for case, right in results if case.cause]
            healthy = [right for case, right in results if not case.cause]
            print(f"\nFirst cause right: {sum(faults)} of {len(faults)}. Healthy blamed: {healthy.count(False)}.")
            passed &= sum(faults) >= 5 and all(healthy)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
