"""AdamW, alone or with Muon for the hidden convolutions, and their state in a checkpoint."""

import torch
from torch import Tensor, nn

WEIGHT_DECAY = 0.05
MIN_MUON_WIDTH = 32


class Optimizers:
    """For a network whose kernels are laid out channels-last."""

    def __init__(self, network: nn.Module, *, uses_muon: bool) -> None:
        kernels = [one for one in network.parameters() if one.ndim > 1]
        vectors = [one for one in network.parameters() if one.ndim == 1]
        hidden = {one for one in kernels if uses_muon and min(one.shape[:2]) >= MIN_MUON_WIDTH}
        # Muon takes matrices, so it gets a view of each kernel as one.
        self._matrices = {one: _view_as_matrix(one.detach()) for one in kernels if one in hidden}
        groups = [
            {"params": [one for one in kernels if one not in hidden], "weight_decay": WEIGHT_DECAY},
            {"params": vectors, "weight_decay": 0.0},
        ]
        self._optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, fused=True)]
        if hidden:
            matrices = self._matrices.values()
            self._optimizers.append(
                torch.optim.Muon(matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, learning_rate: float) -> None:
        for kernel, matrix in self._matrices.items():
            assert kernel.grad is not None
            matrix.grad = _view_as_matrix(kernel.grad)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()

    def get_state(self) -> dict[str, Tensor]:
        return {
            f"moments/{index}/{name}": value
            for index, (optimizer, parameter) in enumerate(self._list_parameters())
            for name, value in optimizer.state[parameter].items()
        }

    def load_state(self, saved: dict[str, Tensor]) -> None:
        for index, (optimizer, parameter) in enumerate(self._list_parameters()):
            moments = {key.split("/")[2]: saved[key] for key in saved if key.startswith(f"moments/{index}/")}
            # The fused optimizer needs its moments laid out like the parameter.
            optimizer.state[parameter] = {
                name: torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
                for name, value in moments.items()
            }

    def _list_parameters(self) -> list[tuple[torch.optim.Optimizer, Tensor]]:
        return [(one, p) for one in self._optimizers for group in one.param_groups for p in group["params"]]


def _view_as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
