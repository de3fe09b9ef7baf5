"""`verify` on the planted hard streams. No proposition may fail, and no form that is right.

python -m tests.stress.verify_streams FIRST LAST
"""

import sys
import time
from collections import Counter

import cvxpy as cp

import icl_opt as icl
from tests.hard_streams.declare import declare
from tests.hard_streams.generator import generate

MAX_UNKNOWNS = 30
SECONDS = 20


class Protecting(icl.Learner):
    """The ideal learner, for tasks that agree."""

    def compile(self, task):
        rules = [rule for record in self.past for rule in record.solutions.constraints()]
        return cp.Problem(cp.Minimize(task.loss), rules)


def outcome(stream):
    """A verdict on the report, and its worst check."""
    x, domain, losses = declare(stream)
    count = next((t for t, task in enumerate(stream.tasks) if task.conflict), len(losses))
    forms = {"form": Protecting(x, domain=domain)}
    report = icl.verify(x, losses[:count], domain=domain, forms=forms, time_limit=SECONDS)
    checks = {name: check for name, check in report.checks.items() if check.status != "n/a"}
    for verdict, applies in [
        ("FAILS", lambda check: check.status == "fails"),
        ("undecided", lambda check: check.status == "undecided"),
        ("holds coarsely", lambda check: check.tolerance > 1e-8),
        ("holds, in part by probes", lambda c: next(iter(c.routes.values())).reason != "in full"),
    ]:
        for name, check in checks.items():
            if applies(check):
                return verdict, f"{name}: {check.gap} {check.reason}"
    return "holds", ""


def main(first, last):
    counts = Counter()
    for seed in range(first, last):
        stream, start = generate(seed), time.perf_counter()
        if stream.refusal or len(stream.units) > MAX_UNKNOWNS or stream.tasks[0].conflict:
            continue
        verdict, reason = outcome(stream)
        counts[verdict] += 1
        if reason:
            print(seed, f"{time.perf_counter() - start:.1f} s", verdict, "|", reason, flush=True)
    print(dict(counts))
    return int("FAILS" in counts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
