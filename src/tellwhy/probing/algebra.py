"""The numerical tools that probes share."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tellwhy.modeling.ridge import Ridge


def root_mean_square(x: Tensor) -> float:
    """Or 1 if all are 0, so that it can divide."""
    return float(x.norm(dim=-1).square().mean() / x.shape[-1]) ** 0.5 or 1.0


def top_eigenvector(
    multiply: Callable[[Tensor], Tensor], width: int, device: torch.device | str = "cpu"
) -> Tensor:
    """Of the symmetric matrix that `multiply` applies. Lanczos never forms that matrix."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    start = torch.randn(width, generator=torch.Generator().manual_seed(0))
    if width < 3:
        matrix = torch.stack([multiply(row) for row in torch.eye(width, device=device)])
        return torch.linalg.eigh(matrix)[1][:, -1]
    scale = float(multiply(start.to(device)).norm()) / float(start.norm())
    if scale == 0:
        return torch.zeros(width, device=device)

    def multiply_shifted(vector: np.ndarray) -> np.ndarray:
        # The shift changes no eigenvector, and keeps the stopping rule sound near an eigenvalue 0.
        product = multiply(torch.from_numpy(vector).float().view(-1).to(device))
        return product.cpu().numpy() / scale + vector.ravel()

    operator = LinearOperator((width, width), multiply_shifted, dtype=np.float64)
    vectors = eigsh(operator, 1, which="LA", v0=start.numpy(), tol=1e-5, ncv=min(width, 16))[1]
    return torch.from_numpy(vectors[:, 0]).float().to(device)


def solve_covariance(centred: Tensor, targets: Tensor, shrinkage: float) -> Tensor:
    """`targets` times the inverse covariance of the rows, shrunk towards a multiple of I."""
    rows, width = centred.shape
    x, targets = centred.double() * ((1 - shrinkage) / rows) ** 0.5, targets.double()
    ridge = max(shrinkage, 1e-9) * float(centred.square().mean()) or 1.0
    gram = x.T @ x if rows >= width else x @ x.T
    gram.diagonal().add_(ridge)
    factor = torch.linalg.cholesky(gram)
    if rows >= width:
        return torch.cholesky_solve(targets.T, factor).T.float()
    # Woodbury's identity, so that the work grows with the smaller side.
    return ((targets - torch.cholesky_solve(x @ targets.T, factor).T @ x) / ridge).float()


class GroupedRidge:
    """`Ridge` on `x` [group, member, width], for any targets [group, member] on the CPU.

    The penalty is `strength` times the mean squared length of a member. Groups are of one size, so
    their held-out predictions are one batched product.
    """

    def __init__(self, x: Tensor, strength: float) -> None:
        flat = x.flatten(0, 1)
        penalty = strength * float(flat.norm(dim=1).square().mean()) or 1.0
        self._x, self._ridge = x, Ridge(flat, penalty)
        leverage = x @ self._ridge.projection.reshape(x.shape).mT
        self._inflation = torch.linalg.inv(torch.eye(x.shape[1]) - leverage.cpu())

    def fit_weights(self, targets: Tensor) -> Tensor:
        """[width], on the device of `x`."""
        return self._ridge.fit_weights(targets.flatten().to(self._x.device))

    def predict_held_out(self, targets: Tensor) -> Tensor:
        """Each group's prediction from a fit to all the other groups, in closed form."""
        residuals = targets - (self._x @ self.fit_weights(targets)).cpu()
        return targets - (self._inflation @ residuals[..., None])[..., 0]


def contrast_basis(count: int) -> Tensor:
    """[count - 1, count]: Helmert's orthonormal rows, each of which sums to 0."""
    rows = -torch.ones(count - 1, count).tril()
    rows.diagonal(1).copy_(torch.arange(1, count))
    return torch.nn.functional.normalize(rows)


def minimize(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """The minimum of a smooth loss, by L-BFGS."""
    from scipy import optimize
    from threadpoolctl import threadpool_limits

    def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            at = torch.tensor(point, dtype=start.dtype, device=start.device, requires_grad=True)
            value = loss(at)
        return value.item(), torch.autograd.grad(value, at)[0].cpu().double().numpy()

    # SciPy's threads would spin against PyTorch's, which is many times slower than one thread.
    with threadpool_limits(1, "blas"):
        stop = {"maxiter": 300, "gtol": 1e-4}
        result = optimize.minimize(
            with_gradient, start.cpu().numpy(), jac=True, method="L-BFGS-B", options=stop
        )
    return torch.from_numpy(result.x).to(start)


class AdamW:
    """PyTorch's update. Its own class imports the compiler, which takes longer than a whole fit."""

    def __init__(self, weights: Sequence[Tensor], rate: float, decay: float) -> None:
        self.weights, self.rate, self.decay = [w.requires_grad_() for w in weights], rate, decay
        self.moments = [(torch.zeros_like(w), torch.zeros_like(w)) for w in weights]
        self.steps = 0

    def step(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self.weights)
        self.steps += 1
        with torch.no_grad():
            for weight, gradient, (first, second) in zip(
                self.weights, gradients, self.moments, strict=True
            ):
                first.lerp_(gradient, 0.1)
                second.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
                spread = (second / (1 - 0.999**self.steps)).sqrt_().add_(1e-8)
                weight.mul_(1 - self.rate * self.decay)
                weight.addcdiv_(first, spread, value=-self.rate / (1 - 0.9**self.steps))
