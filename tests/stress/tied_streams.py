"""`falsify` on theorems, for each ready family. It must find no counterexample.

python -m tests.stress.tied_streams SEED TRIALS [FAMILY ...]
"""

import sys
from functools import partial

import icl_opt as icl
from icl_opt import baselines, families
from tests.variants import ByValues, Minimax

FORMS = {"minimax": Minimax, "by values": ByValues, "rehearsal": baselines.Rehearsal}
SETTINGS = {"tweedie": {"power": 1.5}, "quantile": {"tau": 0.25}}


def main(seed, trials, *names):
    is_ok = True
    for name in names or families.__all__:
        for label, form in FORMS.items():
            family = partial(getattr(families, name), **SETTINGS.get(name, {}))
            result = icl.falsify(
                form, icl.IdealLearner, family, agree=True, trials=int(trials), seed=int(seed)
            )
            print(f"{name}, {label}: {result}", flush=True)
            is_ok &= not result
    return is_ok


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
