"""The standardized, cross-validated Mahalanobis distance, and its wild bootstrap.

With M the projection that removes the nuisance, E the scaled residuals of the features and r those
of the labels, G = E Eᵀ and K = (G + ρI)⁻¹ G. The squared distance rᵀ K r is biased by each row's
product with itself. K̃ = K − M diag(w) M, with w such that diag K̃ = 0, has no such products:

    T = rᵀ K̃ r / sqrt(2 Σᵢₖ rᵢ² rₖ² K̃ᵢₖ²)
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from prepsig.arrays import Floats, Ints

_RIDGE_PER_MEDIAN = 2.0
_RIDGE_BOUNDS = 0.05, 0.5  # as multiples of the mean eigenvalue
_MIN_ROW_VARIANCE = 0.05  # as a multiple of the mean over rows
_MIN_VARIANCE = 1e-12  # of rᵀ K̃ r for a unit r; less is rounding error
_CHUNK_VALUES = 50_000  # draws × rows × basis vectors, few enough to stay in the cache


def _compute_ridge(eigenvalues: Floats) -> float:
    """From the median: the mean follows the global component, and would hide regional effects."""
    bounds = np.multiply(_RIDGE_BOUNDS, eigenvalues.mean())
    return float(np.clip(_RIDGE_PER_MEDIAN * np.median(eigenvalues), *bounds))


@dataclass(frozen=True)
class Residuals:
    """``root`` is E, or a square matrix with the same inner products of rows. ``ridge`` is ρ."""

    root: Floats
    ridge: float

    @classmethod
    def from_columns(cls, parts: Iterable[Floats], row_count: int) -> "Residuals":
        """From the columns of E, a few at a time. Wide features are held as their Gram matrix."""
        root, gram = np.empty((row_count, 0)), None
        for part in parts:
            root = np.hstack([root, part])
            if gram is not None or root.shape[1] > row_count:
                gram, root = root @ root.T + (0 if gram is None else gram), root[:, :0]
        if gram is None:
            return cls(root, _compute_ridge(np.linalg.eigvalsh(root.T @ root)))
        eigenvalues, axes = np.linalg.eigh(gram)
        return cls(axes * np.sqrt(eigenvalues.clip(0)), _compute_ridge(eigenvalues))

    def compute_kernel_factor(self) -> Floats:
        """Compute F, of the shape of ``root``, such that K = F Fᵀ."""
        scatter = self.root.T @ self.root + self.ridge * np.eye(self.root.shape[1])
        cholesky = np.linalg.cholesky(scatter)
        return np.asarray(solve_triangular(cholesky, self.root.T, lower=True, check_finite=False).T)


class WeightedFit:
    """Weighted least squares on the ``nuisance`` (rows × columns), for rows of unequal variance.

    Ordinary residuals are correlated in a pattern that follows those ``variances``. Summed over
    hundreds of features, the pattern exceeds the noise, and looks like a difference of means.
    """

    def __init__(self, nuisance: Floats, variances: Floats) -> None:
        self._sd = np.sqrt(variances.clip(_MIN_ROW_VARIANCE * variances.mean()))[:, None]
        self._basis = np.linalg.qr(nuisance / self._sd).Q

    def _whiten(self, columns: Floats) -> Floats:
        whitened = columns / self._sd
        return np.asarray(whitened - self._basis @ (self._basis.T @ whitened))

    def scale_columns(self, columns: Floats) -> Floats:
        """Divide each column, which is not zero, by the norm of its weighted residuals."""
        return np.asarray(columns / np.linalg.norm(self._whiten(columns), axis=0))

    def restore_errors(self, root: Floats) -> Floats:
        """Return U with uncorrelated rows and M U Uᵀ M = G.

        Its columns are the weighted residuals, and a root of the fitted values' covariance.
        """
        return np.asarray(self._sd * np.hstack([self._whiten(root), self._basis]))


def _standardize(distances: Floats, square_sums: Floats) -> Floats:
    return np.asarray(
        distances / np.sqrt(np.where(square_sums > _MIN_VARIANCE, 2 * square_sums, np.inf))
    )


class DistanceTest:
    """The parts of T that all pipelines share.

    Parameters
    ----------
    projection : ndarray of shape (n_rows, n_rows)
        M.
    contrasts : ndarray of shape (n_labellings, n_rows)
        Each labelling's r, of unit length or zero. The observed labels come first.
    participants : ndarray of shape (n_rows,)
        Products of two rows of one participant are left out.
    """

    def __init__(self, projection: Floats, contrasts: Floats, participants: Ints) -> None:
        self._projection, self._contrasts = projection, contrasts
        self._weights = np.square(contrasts)
        if np.ptp(self._weights, axis=0).max() < 1e-15:  # sign flips, or balanced classes
            self._weights = self._weights[:1]
        self._same_participant = np.nonzero(participants[:, None] == participants)
        # A participant who is alone at a site has a row of zeros, and a site of two has equal rows.
        eigenvalues, axes = np.linalg.eigh(np.square(projection))
        self._debiasing = axes / np.where(eigenvalues > 1e-9, eigenvalues, np.inf) @ axes.T

    def estimate_variances(self, square_sums: Floats) -> Floats:
        """Estimate each row's variance without bias from diag G. An estimate may be negative."""
        return np.asarray(self._debiasing @ square_sums)

    def compute_statistics(self, residuals: Residuals) -> Floats:
        """Compute T for each labelling."""
        factor, projection = residuals.compute_kernel_factor(), self._projection
        bias = self.estimate_variances(np.vecdot(factor, factor))
        kernel = factor @ factor.T - projection * bias @ projection
        kernel[self._same_participant] = 0
        distances = np.vecdot(self._contrasts @ kernel, self._contrasts)
        return _standardize(distances, np.vecdot(self._weights @ np.square(kernel), self._weights))

    def bootstrap_statistics(self, residuals: Residuals, nuisance: Floats, signs: Floats) -> Floats:
        """Compute T of the observed labels for each E* = M diag(s) U, at the same ρ.

        U is from ``WeightedFit.restore_errors``. No draw needs a new factorization. In coordinates
        that are flipped by s, with Ω = ρ (U Uᵀ + ρI)⁻¹, Q the ``nuisance``, V = Ω Q and
        W = diag(w), Woodbury's identity gives

            −K̃* = Ω − V (Qᵀ V)⁻¹ Vᵀ − M W M = (Ω − W) + L Σ Lᵀ,    L = [V, Q, W Q]

        Parameters
        ----------
        residuals : Residuals
            One row for each participant.
        nuisance : ndarray of shape (n_rows, n_columns)
            Orthonormal, with M = I − Q Qᵀ.
        signs : ndarray of shape (n_draws, n_rows)
        """
        variances = self.estimate_variances(np.vecdot(residuals.root, residuals.root))
        errors = WeightedFit(nuisance, variances).restore_errors(residuals.root)
        factor = Residuals(errors, residuals.ridge).compute_kernel_factor()
        contrast, weights = self._contrasts[0], self._weights[0]
        leverage = np.vecdot(factor, factor)
        off_diagonal = (
            np.square(factor.T * weights @ factor).sum() - np.square(weights * leverage).sum()
        )
        row_count, rank = nuisance.shape
        first, second, third = (slice(i * rank, (i + 1) * rank) for i in range(3))

        def project(vectors: Floats) -> Floats:
            return (vectors.reshape(-1, row_count) @ factor).reshape(*vectors.shape[:2], -1)

        def compute_chunk(signs: Floats) -> Floats:
            q, r = signs[:, None] * nuisance.T, signs * contrast
            v = q - (project(q).reshape(len(q) * rank, -1) @ factor.T).reshape(q.shape)
            inverse = np.linalg.inv(v @ q.mT)
            solved = inverse @ v
            w = (1 - leverage - np.einsum("bcn,bcn->bn", solved, v)) @ self._debiasing
            whitened, along = r @ factor, np.vecdot(v, r[:, None])
            distances = np.vecdot(whitened, whitened) + (w - 1) @ weights
            distances += np.einsum("bc,bcd,bd->b", along, inverse, along)

            basis = np.concatenate([v, q, q * w[:, None]], axis=1)
            mixing = np.zeros((len(signs), 3 * rank, 3 * rank))
            mixing[:, first, first], mixing[:, second, second] = -inverse, -basis[:, third] @ q.mT
            mixing[:, second, third] = mixing[:, third, second] = np.eye(rank)
            weighted = basis * weights
            projected, low_rank = project(weighted), mixing @ (weighted @ basis.mT)
            cross = weighted * (1 - w[:, None]) @ weighted.mT - projected @ projected.mT
            square_sums = off_diagonal + np.square(1 - leverage - w) @ np.square(weights)
            square_sums += (2 * mixing * cross + low_rank * low_rank.mT).sum(axis=(1, 2))
            return _standardize(distances, square_sums)

        step = max(16, _CHUNK_VALUES // (3 * nuisance.size))
        return np.concatenate(
            [compute_chunk(signs[i : i + step]) for i in range(0, len(signs), step)]
        )
