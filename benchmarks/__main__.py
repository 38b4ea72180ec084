"""Run the named benchmarks, or all of them, and print a Markdown table for each."""

import argparse
import importlib
import logging
import time

BENCHMARKS = (
    "classification",
    "classification_speed",
    "anomaly_detection",
    "verdicts",
    "verdicts_fast",
    "good_counts",
    "untaught_classes",
    "region_classification",
    "assemblies",
    "outlines",
    "anomaly_detection_speed",
    "scaling",
    "box_detection",
    "box_detection_small",
    "box_detection_speed",
    "box_detection_ensemble",
    "few_shot",
    "few_shot_speed",
    "transfer",
    "active_learning",
    "active_learning_speed",
    "separation",
    "studio_speed",
    "line_parity",
    "line_speed",
    "line_soak",
    "line_faults",
    "line_part_soak",
    "line_part_faults",
    "line_history",
    "report_speed",
    "precision_parity",
    "overheads",
    "interfaces",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown_names := set(names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark: {', '.join(sorted(unknown_names))}")
    logging.getLogger("blemish").setLevel(logging.ERROR)
    for name in names:
        start = time.monotonic()
        print(f"\n## {name}\n\n| Metric | Measured | Target |\n|---|---|---|", flush=True)
        for measurement in importlib.import_module(f"benchmarks.{name}").run():
            print(measurement, flush=True)
        print(f"\n({time.monotonic() - start:.0f} s)")


if __name__ == "__main__":
    main()
