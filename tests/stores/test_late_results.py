"""vmalert stores rule results in batches, so a rule may see one input's newest result and another's older one."""

import pytest

from tests.stores.fleet import SPEC
from tests.support.promtool import UNHEARD, evaluate, groups_for
from tests.support.specs import plan_of
from tokenpager import names

RUNNING, LAST_STEP = 4, 6
COUNTERS = ("time_to_first_token_count", "accepted_total", "completions_total", "progress_total")


@pytest.mark.parametrize("late", COUNTERS[:3])
@pytest.mark.parametrize("step", [LAST_STEP - 1, LAST_STEP])
def test_a_late_copy_does_not_change_how_many_requests_were_decoding(late, step):
    wanted = (names.REPLICA_STREAMS, names.REPLICA_DECODING)
    (group,) = groups_for(plan_of(SPEC), lambda rule: rule.name in wanted)
    group["rules"] = [rule for rule in group["rules"] if rule["record"] in wanted]
    steps = range(LAST_STEP + 1)
    values = {name: [UNHEARD if (name, at) == (late, step) else 45 * at for at in steps] for name in COUNTERS}
    own = {"target": "chat", "cluster": "a", "instance": "a", "model_name": "m"}
    series = [
        ({"__name__": f"tokenpager:{name}", **own}, each)
        for name, each in (values | {"running": [RUNNING] * len(steps)}).items()
    ]
    (found,), _ = evaluate([group], series, 15, [(names.REPLICA_DECODING, 15 * LAST_STEP)])
    assert [value for _, value in found] == [RUNNING]
