"""A step with its weights and names, and the C files that it becomes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gatewise.backends.c import text
from gatewise.backends.c.layout import Layout
from gatewise.backends.c.statements import Statements
from gatewise.backends.c.weights import Float32s, Weight
from gatewise.graph import Node, Step, walk

BANNER = "/* Written by gatewise export."


@dataclass(frozen=True)
class Signature:
    """What the header says of `x` and `y`.

    Attributes:
        remarks: Sentences for the reader. They hold no user's text.
        lists: Lists of names, which become macros, by the end of the macro's name.
    """

    remarks: tuple[str, ...] = ()
    lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Costs:
    """Of one step. Sizes are in bytes."""

    weights: int
    state: int
    stack: int
    multiplies: int


@dataclass(frozen=True)
class CProgram:
    """`stem` names the files. The step has one input, and its first state is all zeros."""

    stem: str
    step: Step
    operands: tuple[Weight, ...]
    state_names: tuple[str, ...]
    signature: Signature

    @cached_property
    def name(self) -> str:
        """What every public name starts with."""
        name = text.identifier(self.stem)
        return name if name[:1].isalpha() else f"model_{name}".rstrip("_")

    @cached_property
    def costs(self) -> Costs:
        layout = self._layout
        order = walk([layout.output, *layout.new_states.values()])
        multiplies = sum(n.width * n.args[1].attrs[1] for n in order if n.op == "matmul")
        return Costs(
            sum(weight.size for weight in self._used_weights),
            4 * sum(state.width for state in self.step.states),
            4 * layout.work,
            multiplies + sum(node.width for node in order if node.op == "mul"),
        )

    def header(self) -> str:
        states = {name: state.width for state, name in self._fields.items()}
        return self._render("header.h", states=states, signature=self.signature, costs=self.costs)

    def source(self) -> str:
        return self._render(
            "source.c",
            weights=self._used_weights,
            functions=_functions_for(self._body),
            body=self._body,
            work=self._layout.work,
            reads_input="x" in self._words,
            reads_state="state" in self._words,
        )

    def self_test(self, inputs: Float32s, expected: Float32s, tolerance: float) -> str:
        return self._render("self_test.c", inputs=inputs, expected=expected, tolerance=tolerance)

    def driver(self) -> str:
        """A program that steps through a file of inputs, and writes a file of outputs."""
        return self._render("driver.c")

    def _render(self, template: str, **values: Any) -> str:
        return (
            _templates()
            .get_template(template)
            .render(
                banner=BANNER,
                stem=self.stem,
                name=self.name,
                NAME=self.name.upper(),
                input_count=self.step.inputs[0].width,
                output_count=self.step.output.width,
                **values,
            )
        )

    @cached_property
    def _fields(self) -> dict[Node, str]:
        fields: dict[Node, str] = {}
        for state, name in zip(self.step.states, self.state_names, strict=True):
            fields[state] = text.identifier(name, fields.values())
        return fields

    @cached_property
    def _weights(self) -> dict[Node, Weight]:
        """Equal operands share an array. The prefix keeps their names apart from C's own."""
        taken = {f"{self.name}_{ending}" for ending in ("state", "reset", "step")}
        distinct: dict[object, Weight] = {}
        weights = {}
        for node, weight in zip(self.step.operands, self.operands, strict=True):
            key = (weight.values.shape, weight.values.tobytes())
            if key not in distinct:
                distinct[key] = replace(weight, name=text.identifier(f"w_{weight.name}", taken))
                taken.add(distinct[key].name)
            weights[node] = distinct[key]
        return weights

    @cached_property
    def _used_weights(self) -> list[Weight]:
        return [each for each in dict.fromkeys(self._weights.values()) if each.name in self._words]

    @cached_property
    def _layout(self) -> Layout:
        names = {node: weight.name for node, weight in self._weights.items()}
        names |= {state: f"state->{name}" for state, name in self._fields.items()}
        return Layout(self.step, names | {self.step.inputs[0]: "x"})

    @cached_property
    def _body(self) -> str:
        return "\n".join(Statements(self._layout, self._weights).lines())

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self._body))


def _functions_for(body: str) -> list[str]:
    """Those of functions.c that `body` calls, and those that they call, which come earlier."""
    needed: list[str] = []
    for function in reversed(_templates().get_template("functions.c").render().split("\n\n")):
        name = re.findall(r"static inline \w+ (\w+\()", function)[0]
        if any(name in each for each in (body, *needed)):
            needed.insert(0, function.strip())
    return needed


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("gatewise.backends.c"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(number=text.number, string=text.string, braced=text.initialiser)
    return environment
