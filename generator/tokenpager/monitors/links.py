"""Where an alert's runbook is."""

from tokenpager.plan import Plan

RUNBOOKS_PAGE = "runbooks.html"


def runbook_url(plan: Plan, alert: str, target: str | None = None) -> str:
    """A code host renders the Markdown files. Prometheus does not, so it serves a page made from them."""
    policy = plan.policy(target)
    if own := policy.override(alert).runbook_url:
        return own
    if policy.runbooks:
        return f"{policy.runbooks}/{alert}.md"
    return f"http://localhost:{plan.spec.stack.ports.prometheus}/user/{RUNBOOKS_PAGE}#{alert}"
