import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from project_fixtures import create_project, get_labels

import blemish
from blemish.project import schema

STORED = Path(__file__).parents[1] / "stored"


def execute_sql(directory, script):
    with closing(sqlite3.connect(directory / "project.sqlite")) as database:
        database.executescript(script)


def query_rows(directory, query):
    with closing(sqlite3.connect(directory / "project.sqlite")) as database:
        return database.execute(query).fetchall()


def describe_project(project):
    images = [
        [record.name, record.label, record.boxes, record.virtual, record.skipped]
        for record in project.photos()
    ]
    steps = [[step.kind, step.parameters, step.image_count, bool(step.undone)] for step in project.history()]
    classes = list(project.classes().items())
    return json.loads(json.dumps([images, classes, project.get_settings(), steps]))


@pytest.fixture
def format_1_directory(tmp_path):
    return shutil.copytree(STORED / "format-1" / "project", tmp_path / "project")


def test_migration_keeps_all_format_1_data(format_1_directory):
    execute_sql(
        format_1_directory,
        """INSERT INTO settings VALUES ('good', '"good"'), ('overkill', '0.02'), ('preset', 'null');
        INSERT INTO classes (name) VALUES ('an empty class');""",
    )
    columns = (
        "id, hash, file, name, width, height, added, label, boxes, masks, virtual, part, split, labelled_in"
    )
    queries = [f"SELECT {columns} FROM images", "SELECT * FROM versions", "SELECT * FROM version_labels"]
    expected = [query_rows(format_1_directory, query) for query in queries]
    project = blemish.Project(format_1_directory)
    assert query_rows(format_1_directory, "PRAGMA user_version") == [(2,)]
    assert [step.description for step in project.history()] == ["import parts", "boxes rust/0.png"]
    project.undo()
    project.undo()
    assert get_labels(project) == [None] * 13
    project.redo()
    project.redo()
    assert [query_rows(format_1_directory, query) for query in queries] == expected
    assert list(project.classes()) == ["crack", "good", "rust", "an empty class"]
    assert project.get_settings() == {"good": "good", "overkill": 0.02}


@pytest.mark.parametrize("undone_before_migration", [False, True])
def test_undone_format_1_merge_unsets_good_class(format_1_directory, undone_before_migration):
    undone = "'2026-01-01'" if undone_before_migration else "NULL"
    execute_sql(
        format_1_directory,
        f"""INSERT INTO settings VALUES ('good', '"rust"');
        INSERT INTO steps VALUES (3, '2026-01-01', 'rename', 'good → rust', 4, {undone});""",
    )
    project = blemish.Project(format_1_directory)
    if not undone_before_migration:
        assert project.get_settings() == {"good": "rust"}
        assert project.undo().parameters == {"old": "good", "new": "rust"}
    assert project.get_settings() == {}


def test_failed_migration_leaves_format_1_intact(format_1_directory, monkeypatch):
    expected = (format_1_directory / "project.sqlite").read_bytes()
    monkeypatch.setattr(schema, "FORMAT_2_STATEMENTS", (*schema.FORMAT_2_STATEMENTS, "invalid statement"))
    with pytest.raises(blemish.DataError, match="cannot be written"):
        blemish.Project(format_1_directory)
    assert (format_1_directory / "project.sqlite").read_bytes() == expected


def test_stored_format_2_project_opens_with_its_history(tmp_path):
    project = blemish.Project(shutil.copytree(STORED / "project-format-2" / "project", tmp_path / "project"))
    expected = json.loads((STORED / "project-format-2" / "expected.json").read_text("utf-8"))
    assert describe_project(project) == expected
    assert all(record.path.is_file() for record in project.photos())
    assert project.redo().description == "merge scratch → dent"
    for _ in project.history():
        project.undo()
    assert describe_project(project)[:3] == [[], [], {}]


def test_newer_damaged_and_foreign_directories_are_refused(tmp_path):
    project = create_project(tmp_path)
    with pytest.raises(blemish.DataError, match="holds other files"):
        blemish.Project(tmp_path / "in", create=True)
    execute_sql(project.folder, "PRAGMA user_version = 99")
    with pytest.raises(blemish.DataError, match="newer Blemish"):
        blemish.Project(project.folder)
    (project.folder / "project.sqlite").write_bytes(b"x" * 5000)
    with pytest.raises(blemish.DataError, match="cannot be read"):
        blemish.teach(project.folder)
