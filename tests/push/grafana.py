"""A constructed Grafana: its documented HTTP API, with the differences between releases that its source shows."""

import copy
import json
import re

from tests.support.fake_server import FakeServer

TOKEN = "glsa_constructed_0123456789"
DENIED = 403, {"message": "You'll need additional permissions to perform this action.", "title": "Access denied"}


class Grafana(FakeServer):
    def __init__(self, major=13, sub_path="", tls=None):
        super().__init__(otherwise=self._serve, tls=tls)
        self.major, self.sub_path = major, sub_path
        self.folders = {}  # uid -> title
        self.dashboards = {}  # uid -> {model, folder, history, provisioned}
        self.sources = [{"uid": "prom", "name": "Prometheus", "type": "prometheus", "isDefault": True}]
        self.targets_with_rules = {"prom": []}  # a source that is missing here is down
        self.read_only = set()  # uids, or "" for creating folders
        self.may_list_sources = True
        self.migrates = False
        self.intercept = lambda method, path: None  # may return (status, body[, headers])
        self.requests = []

    def __enter__(self):
        super().__enter__()
        self.url += self.sub_path
        return self

    @property
    def writes(self):
        return [path for method, path in self.requests if method != "GET"]

    def store(self, model, folder="", by="someone", message=""):
        """A successful save, whoever makes it."""
        entry = self.dashboards.setdefault(model["uid"], {"history": [], "id": len(self.dashboards) + 1})
        version = len(entry["history"]) + 1
        # Through Go's JSON: keys sorted, and no fraction on whole numbers.
        text = json.dumps({**model, "id": entry["id"], "version": version}, sort_keys=True)
        entry |= {"folder": folder, "by": by, "model": json.loads(text, parse_float=_go_number)}
        entry["history"].insert(0, {"version": version, "message": message, "createdBy": by})
        if self.migrates:
            self.migrate(model["uid"])
        return version

    def migrate(self, uid):
        """Changes the stored model without a save, and drops keys that the schema lacks."""
        model = self.dashboards[uid]["model"]
        model |= {"schemaVersion": 99, "preload": False}
        model.pop("tokenpagerPush", None)
        for panel in model.get("panels", ()):
            panel["pluginVersion"] = f"{self.major}.0.0"

    def edit(self, uid, message="", **changes):
        entry = self.dashboards[uid]
        self.store({**copy.deepcopy(entry["model"]), **changes}, entry["folder"], "alice", message)

    def _serve(self, request):
        path = request.route.removeprefix(self.sub_path)
        self.requests.append((request.method, path))
        if not request.route.startswith(f"{self.sub_path}/"):
            return 404, "<html>404 Not Found</html>"
        if intercepted := self.intercept(request.method, path):
            return intercepted
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Invalid API key"}
        return self.answer(request.method, path, request.params, request.json)

    def answer(self, method, path, query, body):
        routes = {
            "GET /api/search": self._search,
            "GET /api/folders/([^/]+)": self._folder,
            "POST /api/folders": self._create_folder,
            "GET /api/dashboards/uid/([^/]+)": self._dashboard,
            "GET /api/dashboards/uid/([^/]+)/versions": self._versions,
            "POST /api/dashboards/db": self._save,
            "GET /api/datasources": lambda _: (200, self.sources) if self.may_list_sources else DENIED,
            "GET /api/datasources/proxy/uid/([^/]+)/api/v1/query": self._proxy,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, f"{method} {path}"):
                return route(body or query, *match.groups())
        return 404, {"message": "Not found"}

    def _search(self, query):
        hits = [{"uid": uid, "title": title, "type": "dash-folder"} for uid, title in self.folders.items()]
        for uid, entry in self.dashboards.items():
            place = {"folderUid": entry["folder"]} if entry["folder"] else {}
            hits.append({"uid": uid, "title": entry["model"]["title"], "type": "dash-db", **place})
        hits = sorted((h for h in hits if h["type"] == query.get("type", h["type"])), key=lambda h: h["title"].lower())
        limit, page = min(int(query.get("limit", 1000)), 5000), int(query.get("page", 1))
        return 200, hits[(page - 1) * limit : page * limit]

    def _folder(self, _, uid):
        if uid not in self.folders:
            return DENIED
        return 200, {"uid": uid, "title": self.folders[uid], "canSave": uid not in self.read_only}

    def _create_folder(self, body):
        if "" in self.read_only:
            return DENIED
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", body["uid"]):
            return 400, {"message": "uid contains illegal characters"}
        if body["uid"] in self.folders:
            return 409, {"message": "a folder/dashboard with the same uid already exists"}
        self.folders[body["uid"]] = body["title"]
        return 200, body

    def _dashboard(self, _, uid):
        if uid not in self.dashboards:
            return 404, {"message": "Dashboard not found"}
        entry = self.dashboards[uid]
        meta = {
            "folderUid": entry["folder"],
            "version": len(entry["history"]),
            "provisioned": entry.get("provisioned", False),
            "canSave": self.read_only.isdisjoint({uid, entry["folder"] or uid}),
            "updatedBy": entry["by"],
            "updated": "2026-01-01T00:00:00Z",
        }
        return 200, {"dashboard": entry["model"], "meta": meta}

    def _versions(self, query, uid):
        versions = self.dashboards[uid]["history"][: int(query.get("limit", 1000))]
        return 200, versions if self.major < 12 else {"continueToken": "", "versions": versions}

    def _save(self, body):
        model, folder = body["dashboard"], body.get("folderUid", "")
        entry = self.dashboards.get(model["uid"])
        if folder and folder not in self.folders:
            return 400, {"message": "folder not found"}
        if not self.read_only.isdisjoint({model["uid"], folder or model["uid"]}):
            return DENIED
        if model.get("id") and model["id"] != (entry or {}).get("id"):
            return 404, {"status": "not-found", "message": "Dashboard not found"}
        if entry and entry.get("provisioned"):
            return 400, {"message": "Cannot save provisioned dashboard"}
        if entry and not body.get("overwrite") and model.get("version") != len(entry["history"]):
            if self.major >= 13:
                return 409, {"message": "Dashboard already exists. Use overwrite flag to update."}
            return 412, {"status": "version-mismatch", "message": "The dashboard has been changed by someone else"}
        others = (other for other in self.dashboards.values() if other is not entry and other["folder"] == folder)
        if self.major == 10 and any(other["model"]["title"] == model["title"] for other in others):
            return 412, {"status": "name-exists", "message": "A dashboard with the same name already exists"}
        version = self.store(model, folder, "sa-tokenpager", body.get("message", ""))
        return 200, {"status": "success", "uid": model["uid"], "version": version}

    def _proxy(self, _, uid):
        if uid not in self.targets_with_rules:
            return 502, ""
        result = [{"metric": {"target": name}, "value": [0, "1"]} for name in self.targets_with_rules[uid]]
        return 200, {"status": "success", "data": {"resultType": "vector", "result": result}}


def _go_number(text):
    return int(float(text)) if float(text).is_integer() else float(text)
