"""Imported once by the fork server of the tests, so that no command's workers repeat this work."""

import gc

import nilearn.signal  # noqa: F401
import scipy.stats  # noqa: F401
from numba.core.registry import cpu_target

import prepsig.report.page
import prepsig.workflows.pool  # noqa: F401
from prepsig.report.template import create_environment

cpu_target.target_context.refresh()
for name in create_environment().list_templates(["html"]):
    create_environment().get_template(name)
# Otherwise each worker's garbage collector traverses these objects, and so copies their pages.
gc.freeze()
