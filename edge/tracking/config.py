"""The hand-set tuning values of video recognition. Values that were fitted to the models are in the bundle.

Durations lie between multiples of 1/30 s, so that jitter in the timestamps changes no decision at 30 FPS.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class MatchingConfig:
    """Association of detections with tracks."""

    # IoU above which a detection continues a track.
    min_iou: float = 0.2
    # Ear heights per second at which a lost track may have moved. Walking at 1.5 m/s is about 24.
    max_speed: float = 30.0
    # Ear heights that it may have moved in all.
    max_distance: float = 8.0
    # Factor by which its height may have changed.
    max_height_ratio: float = 1.4


@dataclass(frozen=True)
class SchedulerConfig:
    """Motion gating of the detector."""

    # Cells across and down the image in which motion is measured.
    grid_wh: tuple[int, int] = (80, 45)
    # Gray levels by which a cell must change. A cell is the mean of 16 pixels, so sensor noise is well below this.
    motion_threshold: int = 10
    # Cells that known motion may travel between two detector passes and still count as known.
    drift_cells: int = 7
    # Seconds between checks for new motion, while ears are tracked.
    new_motion_interval_s: float = 0.12
    # Seconds between detector passes while ears are tracked and only known motion continues.
    known_motion_interval_s: float = 0.38
    # The same while no ear is tracked: every second frame at 30 FPS, and every frame at 15.
    search_interval_s: float = 0.05
    # Seconds between detector passes on a static scene.
    static_interval_s: float = 3.32


@dataclass(frozen=True)
class TemplateTrackerConfig:
    """Propagation of a track without the aligner."""

    # Seconds for which a track may be propagated before the aligner must run again.
    max_duration_s: float = 0.25
    # Lucas-Kanade iterations per frame.
    max_iterations: int = 2
    # Added to the diagonal of the Lucas-Kanade normal matrix, which is singular on a flat crop.
    damping: float = 1e-3


@dataclass(frozen=True)
class TrackerConfig:
    """The life cycle of tracks."""

    # Seconds since a lost track was last located, after which it is removed.
    lost_timeout_s: float = 0.52
    # Seconds for which the detector may miss a track. The aligner alone could go on tracking a non-ear.
    unconfirmed_timeout_s: float = 0.48
    # Additional aligner passes per frame. After a jump, one pass does not converge.
    max_extra_alignments: int = 3
    # Cosine similarity of two consecutive crops' appearance descriptors above which the aligner has converged.
    convergence_similarity: float = 0.77
    # Frame heights by which the detector's window extends past the zone. An ear centered in it may reach outside.
    zone_margin: float = 0.15
    matching: MatchingConfig = MatchingConfig()
    scheduler: SchedulerConfig = SchedulerConfig()
    template_tracker: TemplateTrackerConfig = TemplateTrackerConfig()


@dataclass(frozen=True)
class IdentificationConfig:
    """Identification of a track from its probes."""

    # Mean seconds between the probes of a track without a name, at least. A faster camera gives no more tries.
    probe_interval_s: float = 1 / 30
    # Probes whose scores are averaged.
    window_size: int = 4
    # Seconds of usable video without an identification, after which a track is reported as a `stranger`.
    non_mated_duration_s: float = 0.22
    # Seconds between template extractions for a resolved track whose crop does not change.
    recheck_interval_s: float = 1.98
    # Failed attempts at 1:1 verification after which a track can only be identified 1:N.
    max_failed_claim_count: int = 5
    # Seconds after which a claim that is still held counts as another attempt.
    claim_attempt_s: float = 10.0


@dataclass(frozen=True)
class VideoConfig:
    tracker: TrackerConfig = TrackerConfig()
    identification: IdentificationConfig = IdentificationConfig()
    # Seconds for which a frame waits for a changed gallery to load. After that it uses the previous gallery.
    gallery_reload_timeout_s: float = 0.25


DEFAULT_VIDEO_CONFIG = VideoConfig()
