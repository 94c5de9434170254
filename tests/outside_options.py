"""Options from outside the package, as a lab would write them."""

import os

import numpy as np

import prepsig


@prepsig.option("detrending", methods="Polynomials up to degree {degree} were removed.")
def polynomial(volumes, tr, run_volumes, *, degree: int = 2):
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, volumes), degree + 1))[0]
    return np.eye(volumes) - basis @ basis.T


@prepsig.option("kinetic", methods="The last frame was divided by the reference's.")
def last_frame(curves):
    return {"ratio": curves.values[:, -1] / curves.reference[-1]}


@prepsig.option("smoothing", methods="The worker fails.")
def failing(image, *, die: bool = False):
    return os._exit(9) if die else 1 / 0
