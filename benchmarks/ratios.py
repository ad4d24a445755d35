"""peer.py's timings as ratios."""

from statistics import median

from earedge.evaluation.pages.document import Section, Table

Rounds = dict[str, list[float]]  # a figure's value in each round

RATIOS = [
    ("1080p H.264 file: rate, over the peer's", "peer file", "file"),
    ("The same: time, over decoding alone", "file", "decoding"),
    ("Frames in memory, one ear: rate", "peer", "one ear"),
    ("The same, over the peer's fastest variant", "fastest peer", "one ear"),
    ("Frames in memory, three ears: rate", "peer", "three ears"),
    ("Frames in memory, constant background motion: rate", "peer", "background motion"),
    ("Frames in memory, a head that turns: rate", "peer", "turning heads"),
    ("Single images, one call each: rate", "peer", "image"),
    ("Single images through recognize_many: rate", "peer", "images"),
    ("12-megapixel JPEGs from disk: rate", "peer jpegs", "warm jpegs"),
    ("The same through the command, with our start-up and not the peer's", "peer jpegs", "jpegs"),
    ("Empty scene over RTSP: CPU time, over decoding alone", "stream", "stream decoding"),
    ("Start to first result: time, over the peer's", "earedge start-up", "peer start-up"),
    ("The same: peak memory", "earedge memory", "peer memory"),
    ("Start to first result: time, over the baseline's", "earedge start-up", "baseline start-up"),
    ("The same: peak memory, over the baseline's", "earedge memory", "baseline memory"),
]


def build_speed_sections(
    rounds_by_threads: dict[int, Rounds], runtimes_by_threads: dict[int, dict[str, str]]
) -> list[Section]:
    def format_ratio(rounds: Rounds, numerator: str, denominator: str) -> str:
        ratios = [
            first / second for first, second in zip(rounds[numerator], rounds[denominator], strict=True)
        ]
        return f"{median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"

    measured = next(iter(rounds_by_threads.values()))
    columns = ["Figure", *(f"{threads} thread{'s' * (threads > 1)}" for threads in rounds_by_threads)]
    ratios = [
        [name, *(format_ratio(results, *pair) for results in rounds_by_threads.values())]
        for name, *pair in RATIOS
        if pair[1] in measured
    ]
    medians = [
        [key, *(f"{median(results[key]):.3g}" for results in rounds_by_threads.values())] for key in measured
    ]
    runtimes = [
        [label, *(results[label] for results in runtimes_by_threads.values())]
        for label in next(iter(runtimes_by_threads.values()))
    ]
    return [
        Section("Ratios", "The median of the rounds, with their range.", Table(columns, ratios)),
        Section(
            "Medians", "Frames in ms, whole runs and start-up in s, memory in MB.", Table(columns, medians)
        ),
        Section("Runtimes", table=Table(columns, runtimes)),
    ]
