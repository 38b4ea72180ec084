"""The `blemish project` subcommands."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer, confirm

import blemish
from blemish.cli import options
from blemish.cli.exit_codes import EXIT_PARTIAL_FAILURE
from blemish.cli.formatting import (
    escape_control_characters,
    format_count,
    format_percent,
    print_rows,
    print_table,
)

if TYPE_CHECKING:
    from blemish.api.project import Project
    from blemish.project.history import Step

ANNOTATED_CONDITION = "boxes NOT NULL OR masks NOT NULL"

app = Typer(no_args_is_help=True, help="Keep images, labels and model versions in one folder.")
ProjectDirectory = Annotated[Path, Argument(metavar="PROJECT", help="The project's folder.")]
ImageKeys = Annotated[
    list[str], Argument(metavar="IMAGE...", help="By name or hash, or a file with the same bytes.")
]


@app.command("add")
def add_images(
    directory: ProjectDirectory,
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Images, folders or any DATA.", exists=True)
    ],
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Take no labels from folders or annotations.")
    ] = False,
    format: options.Format = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace labels that were edited in the project.")
    ] = False,
) -> None:
    """Copy images into a project, with their labels. Creates the project if it is missing."""
    project = blemish.Project(directory, create=True)
    summary = project.add(*paths, labelled=not unlabelled, format=format, overwrite=overwrite)
    print(
        f"{format_count(summary.new_count, 'new image')}, {summary.duplicate_count} already there; "
        f"{summary.labelled_count} labelled."
    )
    if summary.relabelled_count:
        print(f"{summary.relabelled_count} of those had another label. `blemish project undo` restores it.")
    if summary.kept_count:
        print(f"Kept your edits of {format_count(summary.kept_count, 'image')}. --overwrite replaces them.")
    if summary.labelled_count:
        print_table(("class", "images"), project.classes().items())
    for name, reason in summary.skipped.items():
        print(escape_control_characters(f"Skipped {name}: {reason}"), file=sys.stderr)
    if summary.skipped:
        raise Exit(EXIT_PARTIAL_FAILURE)


@app.command("label")
def label_images(directory: ProjectDirectory, label: options.ClassName, images: ImageKeys) -> None:
    """Give images a class."""
    project = blemish.Project(directory)
    previous_classes = project.classes()
    _apply_label(project, images, label)
    for name in project.classes().keys() - previous_classes.keys():
        print(escape_control_characters(f"{name!r} is a new class."), file=sys.stderr)


@app.command("unlabel")
def unlabel_images(directory: ProjectDirectory, images: ImageKeys) -> None:
    """Remove the labels of images, which excludes them from teaching."""
    _apply_label(blemish.Project(directory), images, None)


@app.command("rename")
def rename_class(
    directory: ProjectDirectory, old: options.ClassName, new: Annotated[str, Argument(metavar="NEW")]
) -> None:
    """Rename a class, or merge it into another."""
    step = blemish.Project(directory).rename_class(old, new)
    _print_edit(step)
    if step and step.kind == "merge":
        message = "Merged {old!r} into the existing class {new!r}. `blemish project undo` separates them."
        print(escape_control_characters(message.format(**step.parameters)), file=sys.stderr)


@app.command("good")
def set_good_class(directory: ProjectDirectory, label: options.ClassName) -> None:
    """Choose the class of good parts."""
    project = blemish.Project(directory)
    project.set_good_class(label)
    print(escape_control_characters(f"The good class is {project.get_settings()['good']!r}."))


@app.command("remove")
def remove_images(
    directory: ProjectDirectory,
    images: Annotated[
        list[str] | None,
        Argument(metavar="[IMAGE]...", help="By name or hash, or a file with the same bytes."),
    ] = None,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="CLASS", help="Remove this class, which must be empty.")
    ] = None,
    versions: Annotated[
        list[int] | None, Option("--version", metavar="N", help="Delete this stored model.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete images with their features, empty classes or stored models."""
    if not (images or classes or versions):
        raise blemish.BlemishError("Name an IMAGE, a --class or a --version to remove.")
    project = blemish.Project(directory)
    keys = [_parse_image_key(image) for image in images or ()]
    versions = sorted(set(versions or ()))
    for number in versions:
        project.get_model_path(number)  # raises for an unknown version, before anything is deleted
    counts = {"image": project.remove(keys, dry_run=True).image_count, "stored model": len(versions)}
    targets = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    if targets and not yes:
        confirm(f"Delete {targets}? This cannot be undone.", abort=True)
    for number in versions:
        project.remove_version(number)
    removal = project.remove(keys)
    if targets:
        print(f"Deleted {targets}.")
    for number in removal.versions:
        path = project.get_model_path(number)
        print(escape_control_characters(f"Version {number} still holds a thumbnail and features: {path}"))
    for name in classes or ():
        project.remove_class(name)
        print(escape_control_characters(f"Removed the class {name!r}."))


@app.command("undo")
def undo_step(
    directory: ProjectDirectory,
    step: Annotated[int | None, Argument(metavar="[STEP]", help="By default, the latest.")] = None,
) -> None:
    """Undo one step of the history."""
    _print_step("Undone", blemish.Project(directory).undo(step))


@app.command("redo")
def redo_step(directory: ProjectDirectory) -> None:
    """Restore the last undone step."""
    _print_step("Redone", blemish.Project(directory).redo())


@app.command("history")
def list_steps(
    directory: ProjectDirectory, image: Annotated[str | None, Argument(metavar="[IMAGE]")] = None
) -> None:
    """List all steps, or those that changed one image."""
    steps = blemish.Project(directory).history(None if image is None else _parse_image_key(image))
    rows = (
        (step.id, step.time, step.image_count, step.description + (" (undone)" if step.undone else ""))
        for step in steps
    )
    print_table(("step", "time", "images", "action"), rows)


@app.command("list")
def list_images(directory: ProjectDirectory, as_json: options.AsJson = False) -> None:
    """List the images and their labels."""
    records = blemish.Project(directory).photos()
    if not as_json:
        rows = (
            (record.hash[:12], record.label or "-", len(record.boxes), record.virtual or "-", record.name)
            for record in records
        )
        print_table(("hash", "class", "boxes", "virtual", "name"), rows)
        return
    for record in records:
        fields = {key: getattr(record, key) for key in ("name", "hash", "label", "virtual", "part", "split")}
        boxes = [{"label": label, "box": box} for label, box in record.boxes]
        print(json.dumps({"image": str(record.path), **fields, "boxes": boxes}))


@app.command("versions")
def list_versions(directory: ProjectDirectory) -> None:
    """List the models that were taught from it."""
    project = blemish.Project(directory)
    print_rows(
        [
            {
                "version": version.number,
                "model": version.model,
                "time": version.time,
                "method": version.summary["method"],
                "images": sum(version.summary["classes"].values()),
                "named right": format_percent(version.summary["named_right"]),
                "file": project.get_model_path(version.number),
            }
            for version in project.versions()
        ]
    )


@app.command("export")
def export_images(
    directory: ProjectDirectory,
    layout: Annotated[str, Argument(metavar="FORMAT", help=f"folders, csv, {options.BOX_FORMATS}.")],
    output_directory: Annotated[Path, Argument(metavar="DIR", help="A new folder.")],
) -> None:
    """Write the labelled images and their labels out."""
    written_count, omitted_count = blemish.Project(directory).export(layout, output_directory)
    print(escape_control_characters(f"Wrote {format_count(written_count, 'image')} to {output_directory}."))
    if omitted_count:
        print(
            f"Omitted {omitted_count} defective images without boxes: this format would mark them as good.",
            file=sys.stderr,
        )


def _apply_label(project: Project, images: list[str], label: str | None) -> None:
    annotated_count = len(project.photos(ANNOTATED_CONDITION))
    _print_edit(project.label(map(_parse_image_key, images), label))
    if lost_count := annotated_count - len(project.photos(ANNOTATED_CONDITION)):
        print(
            f"That removed the boxes and masks of {format_count(lost_count, 'image')}. "
            "`blemish project undo` restores them.",
            file=sys.stderr,
        )


def _print_edit(step: Step | None) -> None:
    print(
        f"Step {step.id} changed {format_count(step.image_count, 'image')}." if step else "No image changed."
    )


def _print_step(prefix: str, step: Step) -> None:
    print(
        escape_control_characters(
            f"{prefix}: step {step.id}, {step.description} ({format_count(step.image_count, 'image')})."
        )
    )


def _parse_image_key(argument: str) -> str | Path:
    return Path(argument) if Path(argument).is_file() else argument
