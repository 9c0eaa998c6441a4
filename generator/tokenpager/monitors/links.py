"""Where the links of an alert lead."""

from tokenpager.plan import Plan

RUNBOOKS_PAGE = "runbooks.html"
_LEAD_UP_SECONDS = 1800


def runbook_url(plan: Plan, alert: str, target: str | None = None) -> str:
    """A code host renders the Markdown files. Prometheus does not, so it serves a page made from them."""
    policy = plan.policy(target)
    if own := policy.override(alert).runbook_url:
        return own
    if policy.runbooks:
        return f"{policy.runbooks}/{alert}.md"
    return f"http://localhost:{plan.spec.stack.ports.prometheus}/user/{RUNBOOKS_PAGE}#{alert}"


def board_since(url: str, began: float) -> str:
    """The board from half an hour before an alert began, as in the notification templates, to show what led to it."""
    return f"{url}{'&' if '?' in url else '?'}from={int(began - _LEAD_UP_SECONDS) * 1000}&to=now"
