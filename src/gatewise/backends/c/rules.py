"""Each elementwise op as a C expression."""

from typing import NamedTuple

from gatewise.graph import Node

COMPARISON, SUM, PRODUCT, ATOM = range(4)

OPERATORS = {
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "lt": ("<", COMPARISON),
    "le": ("<=", COMPARISON),
    "eq": ("==", COMPARISON),
}
# Those that end in "f" are the C library's. The others are in templates/functions.c.
FUNCTIONS = {
    "abs": "fabsf",
    "exp": "exponential",
    "tanh": "hyperbolic_tangent",
    "sigmoid": "sigmoid",
    "maximum": "maximum",
    **{op: f"{op}f" for op in "floor sqrt expm1 log log1p erf sin cos".split()},
}
# For each way to reduce: the value of no columns, and the op that takes in one more.
REDUCERS = {"sum": ("0.0f", "add"), "amax": ("-INFINITY", "maximum")}


class Expression(NamedTuple):
    text: str
    precedence: int = ATOM

    def as_float(self, precedence: int = SUM) -> str:
        """The text, in a place that binds this tightly."""
        if self.precedence == COMPARISON:
            return f"(float)({self.text})"
        return self.text if self.precedence >= precedence else f"({self.text})"

    def as_test(self) -> str:
        return self.text if self.precedence == COMPARISON else f"{self.text} != 0.0f"


def expression(op: str, *args: Expression) -> Expression:
    if op in OPERATORS:
        symbol, precedence = OPERATORS[op]
        # Floats do not associate, so the right side keeps its brackets.
        left, right = args[0].as_float(precedence), args[1].as_float(precedence + 1)
        return Expression(f"{left} {symbol} {right}", precedence)
    if op == "where":
        test, chosen, otherwise = args
        return Expression(f"choose({test.as_test()}, {chosen.as_float()}, {otherwise.as_float()})")
    return Expression(f"{FUNCTIONS[op]}({', '.join(each.as_float() for each in args)})")


def tests_finiteness(node: Node) -> bool:
    """Such a test goes by the bits, since -ffast-math would take it to be always true."""
    return node.op == "lt" and node.args[0].op == "abs" and node.args[1].equals(float("inf"))
