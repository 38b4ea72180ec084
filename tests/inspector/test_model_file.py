import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import generate_surfaces, run_cli, save_image

import blemish
from blemish.io.files import lock_model_file


def edit_manifest(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


def test_save_and_load_preserve_model(synthetic_dataset, tmp_path):
    taught = blemish.teach(synthetic_dataset, preset="fast", accept={"pits": 30}, review=["rust"])
    taught.save(tmp_path / "a.blemish")
    loaded = blemish.load(tmp_path / "a.blemish")
    images = generate_surfaces("rust", 2, 1) + generate_surfaces("good", 2, 1)
    assert list(loaded.inspect_many(images)) == list(taught.inspect_many(images))
    loaded.save(tmp_path / "b.blemish")
    assert (tmp_path / "a.blemish").read_bytes() == (tmp_path / "b.blemish").read_bytes()
    assert str(synthetic_dataset).encode() not in (tmp_path / "a.blemish").read_bytes()


@settings(max_examples=25)
@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_corrupt_model_is_refused_or_unchanged(get_synthetic_model, fraction, is_truncated):
    content = bytearray((get_synthetic_model("fast")).read_bytes())
    offset = int(fraction * len(content))
    content[offset] ^= 0x10
    (damaged := get_synthetic_model("fast").with_name("damaged.blemish")).write_bytes(
        content[:offset] if is_truncated else content
    )
    try:
        outcome = blemish.info(damaged)
    except blemish.ModelError as error:
        outcome = str(error)
    assert "damaged.blemish is damaged" in str(outcome) or outcome == blemish.info(
        get_synthetic_model("fast")
    )


def test_edited_manifest_fails_checksum(model_file):
    edit_manifest(
        model_file,
        lambda manifest: manifest["contents"]["stages"][1]["thresholds"].update(accept=99, reject=99),
    )
    with pytest.raises(blemish.ModelError, match="checksum"):
        blemish.load(model_file)


def test_newer_format_is_refused(model_file):
    edit_manifest(model_file, lambda manifest: manifest.update(version=99))
    with pytest.raises(blemish.ModelError, match=r"parts\.blemish was saved by a newer Blemish"):
        blemish.load(model_file)


@pytest.mark.skipif(os.name != "posix", reason="uses a limit on file size")
@pytest.mark.parametrize(
    ("signal", "status"), [("SIG_IGN", 2), ("SIG_DFL", -25)], ids=["disk full", "killed"]
)
def test_interrupted_save_keeps_previous_model(model_file, tmp_path, signal, status):
    before = model_file.read_bytes()
    limit = (
        f"import resource, signal; signal.signal(signal.SIGXFSZ, signal.{signal});"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) // 2},) * 2);"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    )
    image = save_image(generate_surfaces("rust", 1, 7)[0], tmp_path / "new.png")
    assert run_cli("add", model_file, "rust", image, before=limit).returncode == status
    assert model_file.read_bytes() == before
    assert blemish.add(model_file, "rust", image).classes["rust"] == 6


def test_save_refuses_other_file_type(inspector, tmp_path):
    photo = save_image(generate_surfaces("good", 1, 0)[0], tmp_path / "photo.png")
    with pytest.raises(blemish.ModelError, match="not a model file"):
        inspector.save(photo)


def test_save_waits_for_running_update(model_file):
    inspector = blemish.teach({"rust": generate_surfaces("rust", 1, 0)}, preset="fast")
    previous = model_file.read_bytes()
    with ThreadPoolExecutor() as pool:
        with lock_model_file(model_file):
            saving = pool.submit(inspector.save, model_file)
            wait([saving], timeout=1)
            model_file.write_bytes(previous)  # as `add` does before it releases the lock
        saving.result()
    assert blemish.info(model_file).classes == {"rust": 1}
