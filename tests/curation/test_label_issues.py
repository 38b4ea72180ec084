import json

from support import list_steel_images

import blemish


def test_audit_finds_wrong_label_and_conflicting_duplicate(tmp_path):
    classes = list_steel_images(range(1, 300, 20), ("patches", "scratches", "crazing"))
    classes["patches"] += [classes["scratches"].pop(), classes["crazing"][0]]
    result = blemish.audit(classes, preset="fast")
    assert {(item.sample.source.name, item.predicted_label) for item in result.suspects} == {
        ("scratches_281.jpg", "scratches"),
        ("crazing_1.jpg", "crazing"),
    }
    assert [item["label"] for item in json.loads(result.to_json())["repeats"][0]] == ["patches", "crazing"]
    result.save_report(tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text(encoding="utf-8").count("<img") >= 4
