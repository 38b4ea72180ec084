"""The `backbone` commands: `list`, `export`, `train` and `import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from blemish.cli import options
from blemish.cli.formatting import print_table
from blemish.features.registry import BACKBONES, EPISODIC_BACKBONES, PRESETS

app = Typer(
    no_args_is_help=True, help="List or train backbones, or carry one to a PC without internet or torch."
)


@app.command("list")
def list_backbones() -> None:
    """Show the registered backbones, and where each is cached."""
    from blemish.teaching.backbones import get_backbone_cache_path

    presets = {name: preset for preset, name in PRESETS.items()}
    rows = [
        (
            name,
            presets.get(name, ""),
            spec.source,
            get_backbone_cache_path(name) if get_backbone_cache_path(name).exists() else "no",
        )
        for name, spec in BACKBONES.items()
    ]
    print_table(("backbone", "preset", "weights", "converted"), rows)


@app.command("export")
def export_backbone(
    name: Annotated[str, Argument(metavar="NAME", help="A preset or a backbone.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    weights: Annotated[
        Path | None,
        Option(metavar="PATH", exists=True, help="Convert from this file or directory, not the hub."),
    ] = None,
) -> None:
    """Write a converted backbone to a file, converting it first if need be."""
    from blemish.io.archive import check_archive_output
    from blemish.teaching.backbones import load_backbone

    check_archive_output(output, "backbone")
    load_backbone(name, weights).save(output)
    print(f"Wrote {output}. On the other PC, run: blemish backbone import {output.name}")


@app.command("train")
def train_backbone(
    source: Annotated[Path, Argument(metavar="SOURCE", help="Class folders of any kind of picture.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    network: Annotated[str, Option(metavar="|".join(EPISODIC_BACKBONES), help="The network.")] = "conv-64f",
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    seed: options.Seed = None,
) -> None:
    """Train a backbone for dn4 in episodes."""
    from blemish.api.sources import read_dataset
    from blemish.io.archive import check_archive_output
    from blemish.teaching.source_backbones import EpisodicConfig, train_source_backbone

    check_archive_output(output, "backbone")
    config = EpisodicConfig(network=network.lower(), epochs=epochs, minutes=minutes, seed=seed or 0)
    train_source_backbone(read_dataset(source), source, config)[0].save(output)
    print(f"Wrote {output}. Teach with: --method dn4 --backbone {output}")


@app.command("import")
def import_backbone(
    file: Annotated[Path, Argument(metavar="FILE", help="A backbone file, or any model.")],
) -> None:
    """Put a converted backbone into this PC's cache."""
    from blemish.teaching.backbones import import_backbone

    print(f"The backbone {import_backbone(file)} is ready.")
