#!/usr/bin/env python3
"""Validate a JUnit file and a SARIF file against the schemas that install-peers has fetched."""

import json
import sys
from pathlib import Path

import jsonschema
import xmlschema

schemas = Path(sys.prefix, "schemas")
xmlschema.XMLSchema(str(schemas / "junit-10.xsd")).validate(sys.argv[1])
jsonschema.validate(json.loads(Path(sys.argv[2]).read_text()), json.loads((schemas / "sarif.json").read_text()))
print("both are valid")
