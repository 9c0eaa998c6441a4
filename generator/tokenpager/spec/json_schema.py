"""Prints a JSON Schema, for editors: `python -m tokenpager.spec.json_schema [spec|catalogue]`."""

import json
import sys
from typing import Any

from tokenpager.catalogue.schema import ExporterFile
from tokenpager.fields import Section
from tokenpager.spec.schema import Spec

_FORMATS: dict[str, type[Section]] = {"spec": Spec, "catalogue": ExporterFile}


def json_schema(name: str = "spec") -> dict[str, Any]:
    schema = _FORMATS[name].model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": f"tokenpager {name}"}


if __name__ == "__main__":
    print(json.dumps(json_schema(*sys.argv[1:]), indent=1))
