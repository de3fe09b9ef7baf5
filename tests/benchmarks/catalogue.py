"""Everyday models beside plain CVXPY: python -m tests.benchmarks.catalogue [NAME ...]

Processor time on one thread, of `icl.argmin` and of Clarabel through CVXPY, each on a fresh problem
whose building is not timed. A name is that of a model or of a kind. A refused or wrong answer is
within no time budget, and is left out of the ratios. It exits with 1 if an answer is wrong, or if
the sets of two spellings differ.
"""

import argparse
import gc
import sys
from collections import Counter
from statistics import median

import cvxpy as cp
from threadpoolctl import threadpool_limits

from tests.catalogue import MODELS, PARTS, Model, part
from tests.catalogue.judging import VERDICTS, difference, measure
from tests.catalogue.registry import ONLY

# A budget is one of these multiples of CVXPY's time, and the free seconds.
FACTORS, FREE = (10, 30), 0.25
LINE = "{:<28} {:<12} {:<8} {:>8} {:>8} {:>7}  {}"


def warm_up():
    """A small problem with several kinds of cone, so that both sides finish their imports."""
    x = cp.Variable(2)
    cost = cp.sum_squares(x - [1, 2]) + cp.log_sum_exp(x) + cp.lambda_max(cp.diag(x))
    return cp.Problem(cp.Minimize(cost), [cp.norm(x) <= 1, x >= 0])


def line(result):
    figures = f"{result.seconds:.4f}", f"{result.peer_seconds:.4f}", f"{result.ratio:.1f}"
    words = result.model.name, result.spelling, result.verdict
    return LINE.format(*words, *figures, result.note).rstrip()


def share(count, total):
    return f"{count} of {total} ({count / total:.0%})"


def quotient(pair):
    return max(each.ratio for each in pair) / min(each.ratio for each in pair)


def about_times(results):
    answered = [result for result in results if result.answered]
    for factor in FACTORS:
        within = sum(each.seconds <= factor * each.peer_seconds + FREE for each in answered)
        yield f"within {factor} x CVXPY + {FREE} s: {share(within, len(results))}"
    if answered:
        yield f"median ratio: {median(each.ratio for each in answered):.1f}"
        worst = max(answered, key=lambda each: each.ratio)
        name = f"{worst.model.name} {worst.spelling}".removesuffix(f" {ONLY}")
        yield f"worst ratio: {worst.ratio:.1f} ({name}, {worst.seconds:.2f} s)"


def about_pairs(groups, differences):
    pairs = {name: group for name, group in groups.items() if len(group) == 2}
    answered = [name for name, pair in pairs.items() if all(each.answered for each in pair)]
    if answered:
        name = max(answered, key=lambda name: quotient(pairs[name]))
        yield f"largest quotient of two spellings' ratios: {quotient(pairs[name]):.1f} ({name})"
    if pairs:
        compared = sum(differences[name] is not None for name in pairs)
        differing = [name for name in pairs if differences[name]]
        yield f"pairs: {len(pairs)}, both exact: {compared}, sets differ: {len(differing)}"
        yield from (f"  {name}: {differences[name]}" for name in differing)


def summary(title, groups, differences):
    """The figures of some models, given each one's results and how each pair's sets differ."""
    results = [result for group in groups.values() for result in group]
    counts = Counter(result.verdict for result in results)
    lines = [
        f"{title} (models: {len(groups)}, spellings: {len(results)})",
        ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS),
        f"exact: {share(counts['exact'], len(results))}",
        *about_times(results),
        *about_pairs(groups, differences),
    ]
    return "\n  ".join(lines)


def parsed(words):
    """The chosen models, and the options of `measure`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models or kinds; by default all")
    parser.add_argument("--part", choices=PARTS, default="all")
    parser.add_argument("--rough", action="store_true", help="pass exact=False")
    parser.add_argument("--timeout", type=float, default=60, metavar="S", help="for each argmin")
    options = parser.parse_args(words)
    names = set(options.names)
    if unknown := names - set(MODELS) - {model.kind for model in MODELS.values()}:
        parser.error(f"no model or kind is named {', '.join(sorted(unknown))}")
    chosen = [
        model for model in part(options.part) if not names or names & {model.name, model.kind}
    ]
    if not chosen:
        parser.error(f"none of these models is in the part {options.part}")
    return chosen, {"time_limit": options.timeout, "rough": options.rough}


def main(words):
    chosen, options = parsed(words)
    groups, differences = {}, {}
    with threadpool_limits(1):
        measure(Model("warm_up", "", (ONLY,), False, warm_up), **options)
        gc.freeze()  # or the collection before each run would walk all the imports
        print(
            LINE.format("model", "spelling", "verdict", "seconds", "CVXPY's", "ratio", "").rstrip()
        )
        for model in chosen:
            group = []
            for spelling in model.spellings:
                group.append(measure(model, spelling, **options))
                print(line(group[-1]), flush=True)
            if len(group) == 2:
                differences[model.name] = difference(*group)
            groups[model.name] = [result._replace(solutions=None) for result in group]
    for title in PARTS:
        if some := {model.name: groups[model.name] for model in part(title) if model in chosen}:
            print(f"\n{summary(title, some, differences)}")
    wrong = any(result.verdict == "wrong" for group in groups.values() for result in group)
    return wrong or any(differences.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
