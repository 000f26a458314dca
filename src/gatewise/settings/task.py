"""A task's settings: groups kept apart, and one flat set of names over them."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Trait, flag, hints, split_keywords, suggestion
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
        example: The data and flags of a first run, for `--help`.
    """

    model: ModelSettings
    training: TrainSettings
    run: RunSettings
    given: frozenset[str] = frozenset()

    unused: ClassVar[tuple[str, ...]] = ()
    example: ClassVar[str] = "data.csv"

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
    def names_with(cls, trait: Trait) -> list[str]:
        declared = cls.declared().items()
        return [name for name, each in declared if trait in each.field.metadata["traits"]]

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
        groups = {
            name: group(**split_keywords(group, given)[0]) for name, group in cls.groups().items()
        }
        return cls(**groups, given=frozenset(given))

    def with_defaults(self, **defaults: Any) -> Self:
        """These settings, with new values for those names that the user did not set."""
        unset = {name: value for name, value in defaults.items() if name not in self.given}
        groups = {
            name: replace(getattr(self, name), **split_keywords(group, unset)[0])
            for name, group in self.groups().items()
        }
        self.check_names(name for name in defaults if name not in self.unused)
        return replace(self, **groups)

    def defining_names(self) -> set[str]:
        """The settings that define a model, so that an `init_from` model's must be kept."""
        names = self.keywords(without=("training", "run", "reading")).keys()
        return names - set(self.names_with(Trait.FREE_ON_INIT_FROM))

    def inheriting(self, parent: Self) -> Self:
        """These settings, with those that define the model taken from an `init_from` model's."""
        inherited = parent.keywords(without=("training", "run"))
        inherited |= dict.fromkeys(self.names_with(Trait.ONE_FILE))
        now = self.keywords()
        # A cell of the user's own must be named again, and the weights show whether it fits.
        for name in sorted(self.defining_names() & self.given - {"cell"}):
            if now[name] != inherited[name]:
                raise GatewiseError(
                    f"{flag(name)} is {now[name]}, but the --init-from model has "
                    f"{inherited[name]}. Leave {flag(name)} out, or train a new model."
                )
        given = {name: value for name, value in self.keywords(()).items() if name in self.given}
        return self.from_keywords(**inherited | given)

    @classmethod
    def for_trial_run(cls) -> dict[str, bool]:
        """Keywords that skip the work which follows the validation score."""
        return dict.fromkeys(cls.names_with(Trait.AFTER_SCORING), False)

    def input_files(self) -> list[Any]:
        """The files that these settings name, which no output may replace."""
        keywords = self.keywords(without=())
        return [self.model.cell_file, *map(keywords.get, self.names_with(Trait.NAMES_FILE))]

    def keywords(self, without: Iterable[str] = ("run",)) -> dict[str, Any]:
        """The flat keywords that rebuild these settings, leaving out some groups."""
        return {
            name: getattr(getattr(self, declared.group), name)
            for name, declared in self.declared().items()
            if declared.group not in without
        }
