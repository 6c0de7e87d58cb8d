"""One optimizer for each network, and one step of some of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tellwhy.highlighting.batches import Batch
from tellwhy.highlighting.losses import Terms
from tellwhy.highlighting.micro_batches import describe_oversized_text
from tellwhy.modeling.devices import is_out_of_memory, needing_memory

Rates = Callable[[Batch, Terms], Mapping[str, float]]


class OptimizerGroup:
    """`rates` scales the learning rates of a step, by network. A shared weight is its first's."""

    def __init__(
        self, networks: nn.ModuleDict, learning_rate: float, encoder_rate: float, rates: Rates
    ) -> None:
        self.rates = rates
        self.weights: dict[str, list[nn.Parameter]] = {}
        self.optimizers: dict[str, torch.optim.Adam] = {}
        assigned: set[nn.Parameter] = set()
        for name, network in networks.items():
            network_weights = [weight for weight in network.parameters() if weight not in assigned]
            assigned.update(network_weights)
            slow = set(network.get_submodule("encoder").pretrained())  # type: ignore[operator]
            groups = [
                {
                    "params": [w for w in network_weights if w not in slow],
                    "full_rate": learning_rate,
                },
                {"params": [w for w in network_weights if w in slow], "full_rate": encoder_rate},
            ]
            self.weights[name] = network_weights
            self.optimizers[name] = torch.optim.Adam(groups, fused=True)

    def step(self, objective: Callable[[Batch], Terms], batch: Batch, *names: str) -> Terms:
        """Steps the named networks down the objective's `loss`. The others get no gradient."""
        learning = [weight for name in names for weight in self.weights[name]]
        with self._freeze_others(names):
            terms = self._backward(objective, batch, learning)
        if batch.micro_batcher.shared:
            _all_reduce_gradients(learning)
        rates = self.rates(batch, terms)
        for name in names:
            for group in self.optimizers[name].param_groups:
                group["lr"] = group["full_rate"] * rates[name]
            self.optimizers[name].step()
            self.optimizers[name].zero_grad()
        return terms

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}/{index}/{kind}": value
            for name, optimizer in self.optimizers.items()
            for index, moments in optimizer.state_dict()["state"].items()
            for kind, value in moments.items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        states = {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}
        for path, value in tensors.items():
            name, index, kind = path.split("/")
            states[name]["state"].setdefault(int(index), {})[kind] = value
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(states[name])

    @contextmanager
    def _freeze_others(self, names: tuple[str, ...]) -> Iterator[None]:
        frozen_weights = [
            w
            for name, network_weights in self.weights.items()
            if name not in names
            for w in network_weights
        ]
        for weight in frozen_weights:
            weight.requires_grad_(False)
        try:
            yield
        finally:
            for weight in frozen_weights:
                weight.requires_grad_(True)

    @staticmethod
    def _backward(
        objective: Callable[[Batch], Terms], batch: Batch, learning: list[nn.Parameter]
    ) -> Terms:
        draws = torch.get_rng_state()

        def attempt() -> Terms:
            torch.set_rng_state(draws)
            for weight in learning:
                weight.grad = None
            with needing_memory(
                describe_oversized_text(batch)
            ):  # the networks make their own parts smaller
                terms = objective(batch)
            with _synchronize_out_of_memory(batch):
                if terms["loss"].requires_grad:
                    terms["loss"].backward()
            return {name: term.detach() for name, term in terms.items()}

        return batch.micro_batcher.within_memory(attempt, batch, len(batch.rows))


@contextmanager
def _synchronize_out_of_memory(batch: Batch) -> Iterator[None]:
    """Processes exchange outputs as they go, so if one runs out of memory all must start again."""
    if not batch.micro_batcher.shared:
        yield
        return
    failed = batch.mask.new_zeros(())
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        failed += 1
    torch.distributed.all_reduce(failed)
    if failed:
        raise torch.OutOfMemoryError


def _all_reduce_gradients(weights: list[nn.Parameter]) -> None:
    """Sums gradients over processes. A weight that had none anywhere keeps none, and rests."""
    had = weights[0].new_tensor([weight.grad is not None for weight in weights])
    grads = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
    flat = torch.cat([had, *(grad.flatten() for grad in grads)])
    torch.distributed.all_reduce(flat)
    had, *sums = flat.split([len(weights), *(weight.numel() for weight in weights)])
    for weight, anywhere, total in zip(weights, had.tolist(), sums, strict=True):
        weight.grad = total.view_as(weight).clone() if anywhere else None
