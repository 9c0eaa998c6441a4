"""What makes a fresh Grafana open on the overview: its provisioning files and its environment."""

from typing import Any

from tokenpager.plan import Plan
from tokenpager.render.layout import BOARDS, GRAFANA_PROVISIONING, HOME_BOARD, Layout
from tokenpager.units import duration

NO_ADMIN = "GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"
ADMIN_PASSWORD = "GF_SECURITY_ADMIN_PASSWORD"


def configs(plan: Plan, layout: Layout) -> dict[str, dict[str, Any]]:
    source = {
        "name": "Prometheus",
        "uid": "tokenpager-prometheus",
        "type": "prometheus",
        "access": "proxy",
        "url": f"http://{layout.prometheus}",
        "isDefault": True,
        # $__rate_interval derives from timeInterval.
        "jsonData": {"timeInterval": duration(plan.timing.interval), "httpMethod": "POST"},
    }
    provider = {
        "name": "tokenpager",
        "folder": "tokenpager",
        "type": "file",
        "updateIntervalSeconds": 30,
        # Grafana expands $NAME in these files.
        "options": {"path": layout.path(BOARDS).replace("$", "$$")},
    }
    return {
        f"{GRAFANA_PROVISIONING}/datasources/prometheus.yml": {"apiVersion": 1, "datasources": [source]},
        f"{GRAFANA_PROVISIONING}/dashboards/tokenpager.yml": {"apiVersion": 1, "providers": [provider]},
    }


def environment(layout: Layout, admin_password: str | None = None) -> dict[str, str]:
    """Anyone may look. Without a password no admin is created, as Grafana's default one would be admin/admin."""
    return {
        "GF_PATHS_PROVISIONING": layout.path(GRAFANA_PROVISIONING),
        "GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH": layout.path(HOME_BOARD),
        "GF_AUTH_ANONYMOUS_ENABLED": "true",
        "GF_AUTH_ANONYMOUS_ORG_ROLE": "Viewer",
        "GF_USERS_ALLOW_SIGN_UP": "false",
        "GF_ANALYTICS_REPORTING_ENABLED": "false",
        "GF_ANALYTICS_CHECK_FOR_UPDATES": "false",
        # Or it replaces its bundled plugins, the Prometheus data source among them, at every start.
        "GF_PLUGINS_PREINSTALL_AUTO_UPDATE": "false",
        "GF_NEWS_NEWS_FEED_ENABLED": "false",
        NO_ADMIN: "false" if admin_password else "true",
        **({ADMIN_PASSWORD: admin_password} if admin_password else {}),
    }
