"""Print pip constraints that hold each dependency of the product at its declared floor."""

import re
import tomllib
from pathlib import Path

TOOLS = ("test", "dev")


def floors():
    """The oldest release allowed of each package that gatewise or an extra needs."""
    text = (Path(__file__).resolve().parents[1] / "pyproject.toml").read_text("utf-8")
    project = tomllib.loads(text)["project"]
    groups = {"": project["dependencies"], **project["optional-dependencies"]}
    needs = [need for name, group in groups.items() if name not in TOOLS for need in group]
    names = {re.match(r"[\w-]+", need)[0] for need in needs} - {"gatewise"}
    found = dict(re.findall(r"^([\w-]+)(?:\[\w+\])?>=([\w.]+)", "\n".join(needs), re.MULTILINE))
    if missing := names - set(found):
        raise ValueError(f"pyproject.toml gives no floor for {', '.join(sorted(missing))}.")
    return found


if __name__ == "__main__":
    for name, version in floors().items():
        print(f"{name}=={version}")
