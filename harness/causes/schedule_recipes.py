"""Each framework's stock schedules in the other's terms. The caller verifies what it gets."""

import itertools
from typing import Any

from ..recording.schedule import MOST_STEPS, Recipe

RATES = ("initial_learning_rate", "end_learning_rate", "warmup_target", "values", "eta_min")
Made = tuple[float, Recipe]  # a PyTorch optimizer's own rate, and its scheduler


def recipe(kind: str, **arguments: Any) -> Recipe:
    return Recipe(kind, {name: tidied(value) for name, value in arguments.items()})


def tidied(value: Any) -> Any:
    """0.010000000000000002 as 0.01."""
    if isinstance(value, list):
        return list(map(tidied, value))
    return float(f"{value:.15g}") if isinstance(value, float) else value


def scaled(given: Recipe, factor: float) -> Recipe:
    """With each rate that it names multiplied."""

    def each(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [each(name, item) for item in value]
        if isinstance(value, Recipe):
            return scaled(value, factor)
        return float(f"{value * factor:.7g}") if name in RATES and value else value

    return Recipe(given.kind, {name: each(name, value) for name, value in given.arguments.items()})


def for_keras(rate: float, scheduler: Recipe, pace: int) -> Recipe | None:
    """`pace` is how many of Keras' steps go to one of PyTorch's."""
    kind, given = scheduler
    floor = given.get("eta_min", 0) / rate

    def keras(name: str, start: float = rate, **arguments: Any) -> Recipe:
        return recipe(name, initial_learning_rate=start, **arguments)

    match kind:
        case "StepLR" | "ExponentialLR":
            steps = given.get("step_size", 1) * pace
            stairs = {"staircase": True} if steps > 1 else {}
            return keras("ExponentialDecay", decay_steps=steps, decay_rate=given["gamma"], **stairs)
        case "MultiStepLR":
            steps = sorted(set(given["milestones"]))
            counts = [sum(m <= step for m in given["milestones"]) for step in [-1, *steps]]
            return piecewise(
                [step * pace for step in steps], [rate * given["gamma"] ** n for n in counts]
            )
        case "ConstantLR":
            return piecewise([given["total_iters"] * pace], [rate * given["factor"], rate])
        case "CosineAnnealingLR":
            return keras(
                "CosineDecay", decay_steps=given["T_max"], **({"alpha": floor} if floor else {})
            )
        case "CosineAnnealingWarmRestarts":
            steps, growth = given["T_0"], float(given["T_mult"])
            return keras("CosineDecayRestarts", first_decay_steps=steps, t_mul=growth, alpha=floor)
        case "LinearLR":
            start, end = rate * given["start_factor"], rate * given["end_factor"]
            return keras(
                "PolynomialDecay", start, decay_steps=given["total_iters"], end_learning_rate=end
            )
        case "PolynomialLR":
            steps, power = given["total_iters"], float(given["power"])
            return keras("PolynomialDecay", decay_steps=steps, end_learning_rate=0.0, power=power)
        case "SequentialLR" if given["schedulers"][-1].kind == "CosineAnnealingLR":
            warmup, cosine = given["schedulers"][0].arguments, given["schedulers"][-1].arguments
            return keras(
                "CosineDecay",
                rate * warmup.get("start_factor", warmup.get("factor", 1)),
                decay_steps=cosine["T_max"],
                alpha=cosine["eta_min"] / rate,
                warmup_target=rate,
                warmup_steps=given["milestones"][-1],
            )
    return None


def piecewise(milestones: list[int], rates: list[float]) -> Recipe:
    """Keras' boundary is the last step at the old rate, and PyTorch's the first at the new."""
    return recipe("PiecewiseConstantDecay", boundaries=[m - 1 for m in milestones], values=rates)


def for_torch(schedule: Recipe) -> Made | None:
    kind, given = schedule
    rate: Any = given.get("initial_learning_rate")
    steps: Any = given.get("decay_steps")
    match kind:
        case "ExponentialDecay" if given["staircase"]:
            return rate, recipe("StepLR", step_size=steps, gamma=given["decay_rate"])
        case "ExponentialDecay":
            return rate, recipe("ExponentialLR", gamma=given["decay_rate"] ** (1 / steps))
        case "PiecewiseConstantDecay":
            return stairs([int(last) + 1 for last in given["boundaries"]], given["values"])
        case "CosineDecay":
            peak = rate if given["warmup_target"] is None else given["warmup_target"]
            cosine = recipe("CosineAnnealingLR", T_max=steps, eta_min=peak * given["alpha"])
            if given["warmup_target"] is None or not given["warmup_steps"]:
                return peak, cosine
            warmup = ramp(rate / peak, 1.0, given["warmup_steps"])
            return peak, sequence(warmup | {given["warmup_steps"]: cosine})
        case "CosineDecayRestarts":
            first, growth = given["first_decay_steps"], int(given["t_mul"])
            floor = rate * given["alpha"]
            return rate, recipe(
                "CosineAnnealingWarmRestarts", T_0=first, T_mult=growth, eta_min=floor
            )
        case "PolynomialDecay" if not given["end_learning_rate"]:
            return rate, recipe("PolynomialLR", total_iters=steps, power=given["power"])
        case "PolynomialDecay":
            peak = max(rate, given["end_learning_rate"])
            return peak, sequence(ramp(rate / peak, given["end_learning_rate"] / peak, steps))
    return None


def stairs(milestones: list[int], rates: list[float]) -> Made:
    if all(rates) and len(factors := {tidied(b / a) for a, b in itertools.pairwise(rates)}) == 1:
        return rates[0], recipe("MultiStepLR", milestones=milestones, gamma=factors.pop())
    peak, starts = max(rates), [0, *milestones]
    lengths = [*(b - a for a, b in itertools.pairwise(starts)), 100 * MOST_STEPS]
    parts = (
        recipe("ConstantLR", factor=rate / peak, total_iters=length)
        for rate, length in zip(rates, lengths, strict=True)
    )
    return peak, sequence(dict(zip(starts, parts, strict=True)))


def ramp(start: float, end: float, steps: int) -> dict[int, Recipe]:
    """By the step at which each part takes over. LinearLR cannot start from 0."""
    if start:
        return {0: recipe("LinearLR", start_factor=start, end_factor=end, total_iters=steps)}
    rest = recipe("LinearLR", start_factor=end / steps, end_factor=end, total_iters=steps - 1)
    return {0: recipe("ConstantLR", factor=0.0, total_iters=1), 1: rest}


def sequence(parts: dict[int, Recipe]) -> Recipe:
    if len(parts) == 1:
        return parts[0]
    return Recipe("SequentialLR", {"schedulers": list(parts.values()), "milestones": [*parts][1:]})
