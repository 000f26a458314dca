"""A progress bar with the loss and the time left."""

import math
import time
from datetime import timedelta

from gatewise.train.run import Callback, Run
from gatewise.wording import counted

SMOOTHING = 0.9
LINES_IN_A_LOG = 5


class ProgressBar(Callback):
    """Draws on standard error. Where that is not a terminal, it writes a few plain lines."""

    def on_start(self, run: Run) -> None:
        # Importing rich draws from Python's `random`, which `diagnose` must leave as it is.
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        self.console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
        self.started, self.first_step = time.monotonic(), run.step
        self.loss = math.nan
        self.bar = Progress(
            TextColumn("Training"),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
        )
        self.task = self.bar.add_task("", total=run.settings.max_steps, completed=run.step)
        if self.console.is_terminal:
            self.bar.start()

    def on_step(self, run: Run) -> None:
        if math.isfinite(run.loss):
            before = self.loss if math.isfinite(self.loss) else run.loss
            self.loss = SMOOTHING * before + (1 - SMOOTHING) * run.loss
        total = run.settings.max_steps
        if self.console.is_terminal:
            self.bar.update(self.task, completed=run.step, description=self._status(run))
        elif run.step % -(-total // LINES_IN_A_LOG) == 0 and run.step < total:
            self.console.print(f"Step {run.step:,} of {total:,}: {self._status(run)}")

    def on_end(self, run: Run) -> None:
        if self.console.is_terminal:
            self.bar.stop()
        history = run.history
        line = f"Trained {counted(run.step, 'step')} in {time.monotonic() - self.started:.0f} s"
        if history.stopped_early:
            line += ", stopping early"
        if history.best_loss is not None:
            line += f". Best validation loss {history.best_loss:.4g}, at step {history.best_step:,}"
        self.console.print(f"{line}.")

    def _status(self, run: Run) -> str:
        pace = (time.monotonic() - self.started) / (run.step - self.first_step)
        left = timedelta(seconds=round(pace * (run.settings.max_steps - run.step)))
        valid_loss = run.history.records[-1].valid_loss if run.history.records else None
        validation = "" if valid_loss is None else f", validation {valid_loss:.4g}"
        return f"loss {self.loss:.4g}{validation}, {left} left"
