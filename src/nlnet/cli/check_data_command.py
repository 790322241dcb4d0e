"""`nlnet check-data`: open every video that a run would use."""

import sys

from nlnet.cli.arguments import add_config_arguments, importing, parser_for, user_path
from nlnet.console import progress
from nlnet.files import check_output


def main(arguments: list[str]) -> None:
    parser = parser_for(
        "check-data",
        "Count a data set's videos, and list the missing, broken and duplicated ones.\n"
        "Exits with 1 if there are any, or if training could not start.",
        "Example: nlnet check-data data=folder data.root=videos/ --sheet clips.png",
    )
    add_config_arguments(parser, "as for `nlnet train`")
    parser.add_argument(
        "--sheet",
        type=user_path,
        metavar="PNG",
        help="draw training clips and groups",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace PNG if it exists")
    parser.add_argument("--quick", action="store_true", help="decode only each video's first frame")
    given = parser.parse_intermixed_args(arguments)
    if given.sheet:
        check_output(given.sheet, "--sheet", [".png"], overwrite=given.overwrite)

    with importing():
        from nlnet.data.catalog.choose import list_videos
        from nlnet.data.check.report import (
            describe_counts,
            describe_sizes,
            list_problems,
            printable,
            problem_of,
        )
        from nlnet.data.check.scan import scan
        from nlnet.options.compose import compose_options, plugin_folders
        from nlnet.training.processes.children import usable_cores

    options = compose_options(given.overrides, given.config_dir)
    data = options.data
    catalog = list_videos(data, "check")
    segments: dict[str, list[tuple[float, float]]] = {}
    for part in catalog.splits.values():
        for video in part:
            spans = segments.setdefault(video.name, [])
            if video.segment:
                spans.append(video.segment)
    workers = usable_cores() if data.workers is None else max(data.workers, 1)
    files = [(catalog.root / name, spans) for name, spans in segments.items()]
    results = scan(files, data.folder_fps, workers=workers, decode=not given.quick)
    scans = dict(zip(segments, progress(results, len(files), "Reading"), strict=True))

    problems = list_problems(catalog, scans, data)
    print(printable(describe_counts(catalog, scans)), end="\n\n")
    print(describe_sizes(catalog, scans))
    for caveat in catalog.caveats:
        print(f"\n{printable(caveat)}")
    print("", *map(printable, problems), sep="\n")
    readable = {
        split: [video for video in videos if not problem_of(video, scans)]
        for split, videos in catalog.splits.items()
    }
    if given.sheet and any(readable.values()):
        from nlnet.data.check.sheet import save_contact_sheet
        from nlnet.data.levels import with_levels
        from nlnet.data.recordings import with_window
        from nlnet.options.objects import make_augmentation
        from nlnet.options.resolve import resolve

        plan = resolve(options, plugin_folders(given.config_dir))
        preprocessing = with_levels(plan.preprocessing, catalog)
        preprocessing = with_window(preprocessing, catalog, options.recipe.window)
        augmentation = make_augmentation(plan.options.recipe)
        save_contact_sheet(catalog, readable, options, preprocessing, augmentation, given.sheet)
        print(f"Saved {given.sheet}.")
    if problems:
        sys.exit(f"Found {len(problems):,} problem(s).")
    print("No problems found.")
