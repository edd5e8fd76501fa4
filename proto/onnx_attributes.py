"""Writes src/import/onnx/attribute_names.txt: the attributes that any version of each standard operator has."""

from pathlib import Path

import onnx

HEADER = (
    "# Each standard operator, and the attributes of all its versions. proto/onnx_attributes.py writes this file.\n"
)

names: dict[str, set[str]] = {}
for schema in onnx.defs.get_all_schemas_with_history():
    if schema.domain == "":
        names.setdefault(schema.name, set()).update(schema.attributes)
lines = (" ".join([operator, *sorted(attributes)]) + "\n" for operator, attributes in sorted(names.items()))
(Path(__file__).parent.parent / "src/import/onnx/attribute_names.txt").write_text(HEADER + "".join(lines))
