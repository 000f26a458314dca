"""A task's settings: groups kept apart, and one flat set of names over them."""

from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from gatewise.errors import GatewiseError
from gatewise.settings.fields import flag, hints, suggestion
from gatewise.settings.model import ModelSettings, asks_for_search
from gatewise.settings.training import RunSettings, TrainSettings


class Declared(NamedTuple):
    """Where a setting lives, its type, and its default and help."""

    group: str
    hint: Any
    field: Field[Any]


@dataclass(frozen=True, kw_only=True)
class TaskSettings:
    """Each task subclasses this and adds its groups.

    Attributes:
        given: The names that the user set.
        unused: Shared settings that do not apply to the task.
        free: Data and model settings that may differ from those of an `init_from` model.
    """

    model: ModelSettings
    training: TrainSettings
    run: RunSettings
    given: frozenset[str] = frozenset()

    unused: ClassVar[tuple[str, ...]] = ()
    free: ClassVar[tuple[str, ...]] = ("dropout", "checkpoint", "backend")

    @classmethod
    def groups(cls) -> dict[str, Any]:
        """Each group's class, the task's own first."""
        shared = hints(TaskSettings)
        ordered = sorted(hints(cls).items(), key=lambda group: group[0] in shared)
        return {name: group for name, group in ordered if name != "given"}

    @classmethod
    def declared(cls) -> dict[str, Declared]:
        """Every setting of the task, by name."""
        return {
            field.name: Declared(name, hints(group)[field.name], field)
            for name, group in cls.groups().items()
            for field in fields(group)
            if field.name not in cls.unused
        }

    @classmethod
    def check_names(cls, names: Iterable[str], where: str = "") -> None:
        known = cls.declared()
        for name in names:
            if name not in known:
                raise GatewiseError(
                    f'{where}"{name}" is not a setting of this task.{suggestion(name, known)}'
                )

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Build the groups from flat keywords. None stands for the default."""
        cls.check_names(keywords)
        if asks_for_search(keywords):
            del keywords["hidden"]
        given = {name: value for name, value in keywords.items() if value is not None}
        groups = {name: group(**_of(group, given)) for name, group in cls.groups().items()}
        return cls(**groups, given=frozenset(given))

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with new values for those names that the user did not set."""
        free = {name: value for name, value in defaults.items() if name not in self.given}
        groups = {
            name: replace(getattr(self, name), **_of(group, free))
            for name, group in self.groups().items()
        }
        self.check_names(name for name in defaults if name not in self.unused)
        return replace(self, **groups)

    def inheriting(self, parent: Self) -> Self:
        """These settings, with those that define the model taken from an `init_from` model's."""
        inherited = parent.keywords(without=("training", "run"))
        defining = self.keywords(without=("training", "run", "reading"))
        for name in sorted(defining.keys() & self.given - {"cell", *self.free}):
            if defining[name] != inherited[name]:
                raise GatewiseError(
                    f"{flag(name)} is {defining[name]}, but the --init-from model has "
                    f"{inherited[name]}. Leave {flag(name)} out, or train a new model."
                )
        given = {name: value for name, value in self.keywords(()).items() if name in self.given}
        return self.from_keywords(**inherited | given)

    def keywords(self, without: Iterable[str] = ("run",)) -> dict[str, Any]:
        """The flat keywords that rebuild these settings, leaving out some groups."""
        return {
            name: getattr(getattr(self, declared.group), name)
            for name, declared in self.declared().items()
            if declared.group not in without
        }


def _of(group: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name in hints(group)}
