"""The initial model parameters. `earedge train features` refits the threshold model and the similarities."""

from dataclasses import replace

from earedge.bundle.parameters import (
    AlignerSpec,
    CropSpec,
    LivenessThresholds,
    LocalizerThresholds,
    ModelParameters,
    QualityLimits,
    SimilarityThresholds,
    ThresholdModel,
)

ALIGNER = AlignerSpec(crop_px=96, ear_share=0.76)
CROP = CropSpec(size_hw=(96, 64), fill_wh=(0.74, 0.86), block_hw=(16, 16), cell_hw=(8, 8))
MIN_DETECTION_CONFIDENCE = 0.3

_RECOGNITION = QualityLimits(
    min_height_px=28.0,
    min_width_px=13.0,
    min_confidence=0.9,
    max_misfit=0.03,
    min_aspect=0.4,
    min_sharpness=0.33,
    min_steadiness=0.0,
    max_cut_off=0.15,
    max_hidden=0.45,
    max_in_bowl=1.0,
    max_glare=0.35,
    max_blur_px=2.6,
)

# Training also learns from ears that are too small or too blurred to be matched.
TRAINABLE_LIMITS = replace(_RECOGNITION, min_height_px=24, min_sharpness=0)

DEFAULT_PARAMETERS = ModelParameters(
    ALIGNER,
    LocalizerThresholds(
        likely=0.5, sure_detection=0.7, sure_alignment=0.98, max_doubted_size=0.4, close_up_fill=0.7
    ),
    CROP,
    _RECOGNITION,
    replace(
        _RECOGNITION,
        max_cut_off=0.05,
        max_hidden=0.18,
        max_in_bowl=0.25,
        max_glare=0.15,
        max_blur_px=1.7,
        min_steadiness=0.2,
    ),
    SimilarityThresholds(unchanged=0.88, same_ear=0.45, same_view=0.82, same_person=0.28, lookalike=0.45),
    ThresholdModel(
        tail_share=0.002,
        tail_start=0.3,
        tail_scale=0.03,
        min_people=20,
        lone_margin=0.05,
        network_share=0.8,
        network_slack=0.05,
        visit_tries=3.0,
        first_look_margin=0.025,
        keep_name_share=0.7,
    ),
    LivenessThresholds(
        min_interval_s=0.06,
        check_interval_s=0.19,
        window_s=3.0,
        noise_degrees=3.0,
        max_step_ratio=6.0,
        min_rotation_degrees=6.5,
    ),
)
