"""Draw a stream with planted answers from a seed, and make it hard. No solver takes part."""

import numpy as np

from tests.hard_streams import domains, losses, rows
from tests.hard_streams.box import Box
from tests.hard_streams.stream import EPS, MARGIN, Block, Stream, Task

CHANCES = {
    "variable_units": 0.5,
    "row_units": 0.5,
    "loss_scales": 0.5,
    "arbitrary_units": 0.5,  # and otherwise powers of two, which round nothing
    "offset": 0.3,
    "big_m": 0.2,
    "far_bounds": 0.2,
    "nearly_dependent": 0.3,
    "degenerate": 0.5,
}
KINDS = (*losses.SLOPES, "squared_hinge", "linear", "linear", "lasso", "norm")
CLEARANCE = 1e5  # roundings between 0 and the least planted quantity that is not 0


class Planter:
    """Plants the domain and then each task, in hidden coordinates."""

    def __init__(self, rng, size, wanted, refusal, sigma):
        self.rng, self.refusal, self.sigma = rng, refusal, sigma
        self.layout = str(rng.choice(["dense", "sparse", "bare"]))
        self.box = box = Box(rng, size, self.layout == "dense", "degenerate" in wanted)
        self.kinds, self.domain, self.tasks, self.big = set(), [], [], np.ones(size)
        # One place is nearly dependent, since two would multiply their amplifications.
        self.near_wanted, self.near = "nearly_dependent" in wanted, False
        self.way_out = None
        if refusal in ("unbounded", "unattained"):
            self.way_out = box.reserve(1)
            self.refusal = None if self.way_out is None else refusal
        self.switch = box.reserve(1) if "big_m" in wanted else None
        self.cone, self.conic = None, np.zeros(size, dtype=bool)
        name = str(rng.choice(list(domains.CONES)))
        if rng.random() < 0.35 and (cone := domains.CONES[name](box)):
            self.cone, self.conic[cone.group] = cone, True
            self.kinds.add(name)
            self.domain.append(cone.constraint)
        self.plant_domain()
        self.domain_low, self.domain_high = box.low.copy(), box.high.copy()

    def plant_domain(self):
        rng, box, domain = self.rng, self.box, self.domain
        usable = ~box.reserved
        if rng.random() < 0.7:
            bounded = box.pick(usable, 1)
            domain.append(domains.bounds(box, bounded))
            if box.degenerate:
                domain += [domains.repeated(box, domain[-1]), domains.implied(box, bounded)]
        if rng.random() < 0.4:
            group = box.pick(usable, 0.3)
            self.near = self.near_wanted and len(group) > 1 and rng.random() < 0.6
            implicit = box.degenerate and rng.random() < 0.5
            domain.append(domains.equations(box, group, implicit, self.near and self.sigma))
        if rng.random() < 0.4:
            domain.append(domains.cuts(box, np.flatnonzero(usable)))
        if self.switch is not None:
            self.big[self.switch] = big = 2.0 ** rng.integers(13, 41)
            domain += domains.switched(box, self.switch, box.pick(usable, 0.2), big)
        if self.way_out is not None and rng.random() < 0.5:
            box.narrow(self.way_out, low=-1)
            domain.append(box.block("nonpos", self.way_out, -1, -1))

    def push(self, group):
        """A gradient that the domain's bounds hold back."""
        inward = 1.0 * (self.domain_low[group] == 0) - (self.domain_high[group] == 0)
        fixed = self.domain_low[group] == self.domain_high[group]
        inward[fixed] = rows.signs(self.rng, fixed.sum())
        return inward * self.rng.choice([0, 1, 2] if self.box.degenerate else [0.5, 1], len(group))

    def plant_loss(self, usable):
        rng, box, kind = self.rng, self.box, str(self.rng.choice(KINDS))
        tight = usable & ((self.domain_low == 0) | (self.domain_high == 0))
        kind = "absolute" if kind == "linear" and not tight.any() else kind
        self.kinds.add(kind)
        if kind == "linear":
            group = box.pick(tight, 1)
            return losses.linear(box, group, self.push(group))
        group = box.pick(usable, 0.6)
        if kind in ("lasso", "norm"):
            return getattr(losses, kind)(box, group)
        if kind == "squared_hinge" or (kind in losses.CAN_BE_FLAT and rng.random() < 0.5):
            return losses.flat(box, kind, group)
        return losses.point(box, kind, group, self.push(group))

    def plant_near(self):
        box = self.box
        free, earlier = ~box.reserved & ~box.fixed, np.flatnonzero(~box.reserved & box.fixed)
        group = box.pick(free, 0.6)
        earlier = self.rng.permutation(earlier)[: 3 * self.rng.integers(2)]
        if len(group) < (1 if len(earlier) else 2):
            return []
        kind, self.near = str(self.rng.choice(losses.CAN_BE_NEAR)), True
        self.kinds.add(kind)
        return losses.nearly_dependent(box, kind, group, earlier, self.sigma)

    def disagreement(self):
        """A coordinate and a value of it, which the domain allows and the earlier tasks forbid."""
        box = self.box
        for index in self.rng.permutation(np.flatnonzero(~box.reserved & ~self.conic))[:20]:
            target = rows.signs(self.rng) * self.rng.choice([MARGIN, 1, 2])
            witness = box.anchor + target * (np.arange(box.size) == index)
            if (
                (box.high if target > 0 else box.low)[index] == 0
                and self.domain_low[index] <= target <= self.domain_high[index]
                and all(block.excess(witness) <= 1e-13 for block in self.domain)
            ):
                return index, target
        return None

    def plant_task(self):
        rng, box, pull = self.rng, self.box, None
        terms = self.plant_near() if self.near_wanted and not self.near else []
        if not terms:
            usable = ~box.reserved
            if self.tasks and rng.random() < 0.4 and (found := self.disagreement()):
                usable[found[0]], pull = False, losses.pull(box, *found)
                terms.append(pull)
                self.kinds.add("conflict")
            for _ in range(rng.choice([1, 1, 2]) if usable.any() else 0):
                terms += self.plant_loss(usable)
            if self.cone and rng.random() < 0.6:
                terms.append(self.cone.loss)
                box.narrow(self.cone.group, self.cone.low, self.cone.high)
                box.reserved[self.cone.group], self.cone = False, None
        optimum = value = sum(term.loss(box.anchor) for term in terms)
        if pull:
            optimum = None if pull.kind == "linear" else value - pull.loss(box.anchor)
        answer = (value, optimum, bool(pull), box.low.copy(), box.high.copy(), list(box.cuts))
        self.tasks.append(Task(terms, *answer))

    def plant_refusal(self):
        if self.refusal == "infeasible":
            self.domain += domains.contradiction(self.box, self.box.pick(~self.box.reserved, 0.5))
        elif self.refusal:
            self.tasks[-1].terms.append(losses.escape(self.box, self.way_out, self.refusal))

    def basis(self):
        """The hidden coordinates as rows over the planted ones. A switch stays a bare variable."""
        basis, mixed = np.eye(self.box.size), np.flatnonzero(self.big == 1)
        if self.layout != "bare":
            basis[np.ix_(mixed, mixed)] = rows.invertible(self.rng, len(mixed), self.box.dense)
        return basis


def plant(seed, wanted, sigma, largest):
    """The stream in planted coordinates, with no offset and in units of 1."""
    rng = np.random.default_rng([seed, 1])
    size = int((largest + 1) ** rng.random())
    entry = str(rng.choice(["learner", "lexicographic", "argmin"], p=[0.6, 0.25, 0.15]))
    refusal = rng.choice([None, "infeasible", "unbounded", "unattained"], p=[0.88, *[0.04] * 3])
    planter = Planter(rng, size, wanted, refusal, sigma)
    for _ in range(1 if entry == "argmin" else rng.integers(1, 5)):
        planter.plant_task()
    member, basis, ordinary = planter.box.member(planter.domain), planter.basis(), planter.big == 1
    planter.plant_refusal()
    blocks = planter.domain + [term for task in planter.tasks for term in task.terms]
    for block in blocks + planter.box.cuts:
        block.A = block.A @ basis
    found = {
        "nearly_dependent": planter.near,
        "big_m": not ordinary.all(),
        "degenerate": planter.box.degenerate,
    }
    return Stream(
        seed=seed,
        entry=entry,
        hardships=[name for name in found if found[name]],
        kinds=[planter.layout, *sorted(planter.kinds)],
        refusal=planter.refusal,
        domain=planter.domain,
        tasks=planter.tasks,
        basis=basis,
        center=rng.integers(-4, 5, size) / 2 * ordinary,
        units=np.ones(size),
        big=planter.big,
        sigma=sigma if planter.near else 1.0,
        row_norm=max(1.0, *((np.abs(block.A) @ ordinary).max() for block in blocks)),
        conic=planter.conic,
        anchor=planter.box.anchor,
        member=np.linalg.solve(basis, member),
        sparse=planter.layout != "dense" and rng.random() < 0.7,
    )


def headroom(stream):
    """The largest entry of the center that keeps every planted quantity clear of rounding."""
    return MARGIN * stream.sigma / (CLEARANCE * EPS * stream.row_norm) - 1


def harden(stream, wanted, rng):
    size, ordinary = len(stream.units), stream.big == 1

    def factors(count):
        if "arbitrary_units" in wanted:
            return 10 ** rng.uniform(-9, 9, count)
        return 2.0 ** rng.integers(-30, 31, count)

    if "offset" in wanted and headroom(stream) > 100:
        offset = min(10 ** min(rng.uniform(3, 11), 9), headroom(stream) - 2)
        shifted = ordinary & (rng.random(size) < rng.choice([0.3, 1]))
        shifted[rng.choice(np.flatnonzero(ordinary))] = True
        stream.center += (
            np.trunc(offset * rng.uniform(0.5, 1, size)) * rows.signs(rng, size) * shifted
        )
        stream.hardships.append("offset")
    if "far_bounds" in wanted and stream.refusal in (None, "infeasible"):
        A = np.vstack([np.eye(size)[ordinary], -np.eye(size)[ordinary]])
        stream.domain.append(Block("nonpos", A, -(10.0 ** rng.integers(6, 13, len(A)))))
        stream.hardships.append("far_bounds")
    if "variable_units" in wanted:
        stream.units = factors(size)
        stream.hardships.append("variable_units")
    if "row_units" in wanted and stream.domain:
        for block in stream.domain:
            linear = block.kind in ("zero", "nonpos")
            block.unit = factors(len(block.c)) if linear else factors(1)[0]
        stream.hardships.append("row_units")
    if "loss_scales" in wanted:
        for task in stream.tasks:
            task.scale = factors(1)[0]
        stream.hardships.append("loss_scales")
    scaled = {"variable_units", "row_units", "loss_scales"} & set(stream.hardships)
    if scaled and "arbitrary_units" in wanted:
        stream.hardships.append("arbitrary_units")


def generate(seed, without=(), largest=200):
    """The stream of a seed. The hardships named in `without` are left out."""
    rng = np.random.default_rng([seed, 0])
    wanted = {name for name, chance in CHANCES.items() if rng.random() < chance} - set(without)
    sigma = 2.0 ** -min(rng.integers(10, 32), 26)
    while headroom(stream := plant(seed, wanted, sigma, largest)) < 2:
        sigma *= 2
    harden(stream, wanted, rng)
    return stream
