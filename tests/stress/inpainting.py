"""Inpaint photographs or drawings, and compare each set with a reference in 130 digits.

python -m tests.stress.inpainting {patch,drawing} FIRST LAST
"""

import sys
import warnings
from collections import Counter

import numpy as np

import icl_opt as icl
from tests.total_variation import drawing, patch, problem, reference


def main():
    verdicts, errors = Counter(), []
    warnings.simplefilter("ignore", icl.InexactWarning)
    for seed in range(*map(int, sys.argv[2:])):
        image, known = {"patch": patch, "drawing": drawing}[sys.argv[1]](seed)
        found, verdict = icl.argmin(problem(image, known)), "inexact"
        if found.exact:
            center, dim = reference(image, known)
            errors.append(np.abs(found.project(center) - center).max() / image.max())
            verdict = "exact" if found.dim == dim and errors[-1] < 1e-8 else "wrong"
        if verdict != "exact":
            print(seed, verdict, found.reasons, flush=True)
        verdicts[verdict] += 1
    print(dict(verdicts))
    print(f"errors: median {np.median(errors):.0e}, largest {max(errors):.0e}")
    return verdicts["wrong"]


if __name__ == "__main__":
    sys.exit(main())
