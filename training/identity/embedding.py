"""The training task of the embedding network: identity, occlusion, blur and pose."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import torch

from earedge.errors import EarEdgeError
from earedge.training.identity.augmentation import Augmenter, build_embedding_inputs
from earedge.training.identity.batches import BatchConfig, PKBatchSampler
from earedge.training.identity.crop_set import CropSet, Origin, TrainingData
from earedge.training.identity.losses import LossConfig, compute_embedding_loss
from earedge.training.loop import Batch, Schedule, Task, select_device
from earedge.training.networks.embedding import EmbeddingNet, compute_embeddings
from earedge.training.weights import BUILTIN, load_embedding_network

MIN_PEOPLE, MIN_PEOPLE_FROM_SCRATCH = 100, 1000  # real and synthetic
VALIDATION_FMR = 0.001
MAX_VALIDATION_CROPS = 3000

logger = logging.getLogger(__name__)


def build_embedding_task(
    data: TrainingData,
    schedule: Schedule,
    synthetic_fraction: float,
    init: Path | None = None,
    *,
    from_scratch: bool = False,
) -> Task[EmbeddingNet]:
    """`synthetic_fraction` of each batch is synthetic 3D people."""
    real_count = data.count_people(Origin.REAL)
    synthetic_count = data.count_people(Origin.SYNTHETIC_3D) + data.count_people(Origin.SYNTHETIC_2D)
    if real_count + synthetic_count < MIN_PEOPLE:
        raise EarEdgeError(
            f"{real_count} people are too few: the embedding network would lose its non-mated score "
            "distribution. Add --heads, or keep the built-in one"
        )
    if from_scratch and real_count + synthetic_count < MIN_PEOPLE_FROM_SCRATCH:
        logger.warning("too few people to start from scratch, so training starts from the built-in weights")
        from_scratch = False
    torch.manual_seed(schedule.seed)
    network = EmbeddingNet() if from_scratch else load_embedding_network(init or BUILTIN["describer"])[0]
    network.pose = network.pose or EmbeddingNet().pose  # weights from release 0.2 have none
    device = select_device()
    crops = data.crops.move_to(device)
    sample_batch = PKBatchSampler(
        crops.select_rows(~crops.is_held_out),
        data.synthetic_3d and data.synthetic_3d.move_to(device),
        Augmenter.from_crop_count(data.textures, schedule.steps * schedule.batch_size, device),
        BatchConfig(synthetic_fraction),
    )

    def make_batch(rng: np.random.Generator) -> Batch:
        batch, augmented = sample_batch(schedule.batch_size, rng)
        return build_embedding_inputs(augmented.gray), batch, augmented

    return Task(
        network,
        make_batch,
        partial(compute_embedding_loss, LossConfig()),
        partial(_validate_network, crops.select_rows(crops.is_held_out.nonzero()[:MAX_VALIDATION_CROPS, 0])),
        {"trained_on": f"{real_count} real and {synthetic_count} synthetic people"},
        bfloat16_on_cpu=True,
        uses_muon=True,
        is_batch_on_device=True,
    )


@torch.no_grad()
def _validate_network(held_out: CropSet, network: EmbeddingNet) -> dict[str, float]:
    """Return the true match rate at VALIDATION_FMR, and the threshold that gives that FMR."""
    is_mated = held_out.person[:, None] == held_out.person
    if is_mated.all() or is_mated.sum() == len(held_out):
        return {}
    gray = torch.from_numpy(held_out.get_gray_crops()).to(is_mated.device)[:, None] / 255
    embeddings = torch.cat(
        [compute_embeddings(*network(build_embedding_inputs(part))[:2]) for part in torch.split(gray, 64)]
    )
    scores = embeddings @ embeddings.T
    threshold = float(np.quantile(scores[~is_mated].cpu().numpy(), 1 - VALIDATION_FMR))
    true_match_rate = (scores[is_mated.fill_diagonal_(False)] > threshold).float().mean()
    return {"true_match_rate": float(true_match_rate), "threshold": threshold}
