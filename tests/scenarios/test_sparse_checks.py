"""At the default rate, one synthetic check in five minutes is all that an SLO has to go by."""

from tests.scenarios.series import INTERVAL, sampled, series
from tests.support.promtool import firings, groups_for
from tests.support.specs import plan_of

MINUTES = 100
# Each check starts a little later than the five minutes, so a window of that length sometimes holds none.
CHECKS = [1 + 5.1 * number for number in range(20)]


def test_slow_answers_page_once_after_ten_checks_and_the_page_stays():
    def counter(name, checks, **labels):
        own = {"target": "chat", "instance": "a", **labels}
        return series(f"tokenpager_synthetic_{name}", lambda now: sum(at <= now for at in checks), **own)

    samples = counter("checks_total", CHECKS, outcome="ok")
    for edge, checks in (("10.0", CHECKS[:2]), ("+Inf", CHECKS)):
        samples += counter("time_to_first_token_seconds_bucket", checks, le=edge)
    plan = plan_of({"targets": {"chat": {"engine": "openai", "urls": ["a"], "model": "m"}}})
    groups = groups_for(plan, lambda rule: rule.name == "SloBurnFast")
    (page,), _ = firings(groups, sampled(samples, MINUTES), INTERVAL, MINUTES * 60)
    tenth_slow = CHECKS[2 + 9]
    assert tenth_slow < page.start / 60 < tenth_slow + 5.1
    assert (page.labels["slo"], page.end / 60 >= MINUTES) == ("synthetic_first_token", True)
