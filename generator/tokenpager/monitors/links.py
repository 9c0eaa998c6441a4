"""Where an alert's runbook is."""

from tokenpager.plan import Plan

RUNBOOKS_PAGE = "runbooks.html"


def runbook_url(plan: Plan, alert: str) -> str:
    """A code host renders the Markdown files. Prometheus does not, so it serves a page made from them."""
    if published := plan.spec.alerting.runbook_url:
        return f"{published}/{alert}.md"
    return f"http://localhost:{plan.spec.stack.ports.prometheus}/user/{RUNBOOKS_PAGE}#{alert}"
