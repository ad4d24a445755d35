"""The benchmark's workload and sample sizes. Reports are comparable only at the default values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BenchConfig:
    gallery_person_count: int = 5  # synthetic people in the temporary gallery
    samples_per_person: int = 2
    clip_person_count: int = 2  # enrolled people who cross the built-in clip
    clip_fps: int = 30
    max_frame_count: int = 120  # frames read from the video
    idle_frame_count: int = 105  # frames of the empty scene; spans its periodic detector pass
    warm_up_count: int = 3  # untimed calls before each measurement
    min_call_count: int = 10  # timed calls in each measurement, however short its duration
    frame_stride: int = 7  # frames between timed images, so that a short measurement covers the whole clip
    max_load_sample_count: int = 300  # samples of a sustained load
    max_ap50_loss: float = 1.0  # points below the best AP50 at which a result is ranked last


DEFAULT_BENCH_CONFIG = BenchConfig()
