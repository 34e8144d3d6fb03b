"""From an eltwise algorithm and its parameters to the cheapest formula that is right."""


def specialize(alg: str, alpha: float, beta: float) -> tuple[str, tuple[float, ...]]:
    """The formula for `alg`, and its run-time scalars.

    An alpha of 0 takes its own formula, because 0 * inf would lose the limit.
    """
    gate = min(max(beta, 0.0), 1.0)  # what hardsigmoid gives if alpha is 0
    match alg:
        case "relu":
            return ("leaky_relu", (alpha,)) if alpha else ("relu", ())
        case "clip" | "clip_v2":
            return "clip", (alpha, beta)
        case "elu" | "soft_relu":
            return alg, (alpha,)
        case "swish":
            return (alg, (alpha,)) if alpha else ("scaled", (0.5,))
        case "linear":
            return (alg, (alpha, beta)) if alpha else ("constant", (beta,))
        case "hardsigmoid":
            return (alg, (alpha, beta)) if alpha else ("constant", (gate,))
        case "hardswish":
            return (alg, (alpha, beta)) if alpha else ("scaled", (gate,))
        case "pow":
            return _specialize_pow(alpha, beta)
    return alg, ()


def _specialize_pow(alpha: float, beta: float) -> tuple[str, tuple[float, ...]]:
    if alpha == 0 or beta == 0:
        return "constant", (alpha,)
    if beta in (1, 2, 3):
        return ("scaled", "scaled_square", "scaled_cube")[int(beta) - 1], (alpha,)
    if beta % 1:
        return "pow_fractional", (alpha, beta)
    return ("pow_odd" if beta % 2 else "pow_even"), (alpha, beta)
