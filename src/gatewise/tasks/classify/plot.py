"""A picture of the words that made a text's label."""

import textwrap

import pandas as pd

from gatewise.data import FilePath
from gatewise.tasks.shared.drawing import AGAINST, FOR, draw_bars, drawing, say_how_many

MOST_PANELS, MOST_WORDS = 6, 10


def draw(table: pd.DataFrame, path: FilePath) -> None:
    """The weightiest words of the first few texts, in the order that they were written."""
    numbers = (table["position"] == 0).cumsum()
    shown = min(numbers.max(), MOST_PANELS)
    across = min(shown, 2)
    down = -(-shown // across)
    with drawing(path, height=0.6 + 3 * down) as figure:
        for number in range(1, shown + 1):
            rows, axes = table[numbers == number], figure.add_subplot(down, across, number)
            base, words = rows.iloc[0], rows.iloc[1:]
            kept = words.loc[words["contribution"].abs().nlargest(MOST_WORDS).index].sort_index()
            shares = kept["contribution"].to_numpy()
            names = [name if len(name) <= 30 else f"{name[:29]}…" for name in kept["input"]]
            draw_bars(axes, shares, names, [FOR if share > 0 else AGAINST for share in shares])
            text = textwrap.fill(" ".join(words["input"]), 55, max_lines=2, placeholder=" …")
            odds = f"log-odds {rows['contribution'].sum():.2f}, base {base['contribution']:.2f}"
            axes.set_title(f"{text}\n→ {base['prediction']} ({odds})", size=10)
        say_how_many(figure, shown, numbers.max())
