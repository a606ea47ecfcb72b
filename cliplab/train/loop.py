"""The training loop, for every objective.

All that is random in a step follows from the seed and the step's number. So a
resumed run needs only the weights, the optimiser and that number to carry on
exactly as an unbroken one.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from cliplab import labs
from cliplab.console import note, progress
from cliplab.data.checkpoints import (
    FROZEN,
    OPTIMISER,
    Weights,
    read_metadata,
    read_safetensors,
    tensors_digest,
    write_checkpoint,
)
from cliplab.errors import InputError
from cliplab.evaluate.charts import training_curves
from cliplab.files import newest, replacing
from cliplab.towers.devices import has_native_bfloat16
from cliplab.train.precision import LossScale, autocast, best_precision
from cliplab.train.processes import average_gradients, is_leader
from cliplab.train.step import MAX_GRAD_NORM, Recipe, make_optimizer, rate_at

SAVE_SECONDS = 120  # within an epoch; the most work that a kill can lose


class Objective(Protocol):
    """A model, its examples by number, and what it should minimise on them."""

    train_rows: list[int]
    validation_rows: list[int]
    new_parameters: Sequence[Tensor]  # added to a trained model, so they must learn faster
    settings: dict[str, Any]  # what must be the same for a run to resume
    metadata: dict[str, Any]  # what a checkpoint needs to be loaded

    @property
    def model(self) -> nn.Module: ...

    def loss(self, rows: Tensor, training: bool, micro_batch: int | None) -> tuple[Tensor, float]:
        """The loss on these examples, and the percentage that the model gets right."""

    def constrain(self) -> None:
        """Called after each step."""

    def finished_weights(self) -> Weights:
        """What best.safetensors should hold."""


@dataclass
class State:
    step: int = 0
    sums: list[float] = field(default_factory=lambda: [0, 0, 0])  # loss, accuracy, examples
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each epoch
    precision: str = "float32"  # a run resumes in the precision that it started in
    loss_scale: LossScale = field(default_factory=LossScale)

    @property
    def epochs_since_best(self) -> int:
        losses = [row["validation_loss"] for row in self.history]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0


class Run:
    """One training run, with its files: best.safetensors, last.safetensors and curves.png."""

    def __init__(self, objective: Objective, recipe: Recipe, out: Path):
        self.objective, self.recipe, self.out = objective, recipe, out
        self.parameters = [p for p in objective.model.parameters() if p.requires_grad]
        self.device = self.parameters[0].device
        self.optimizer = make_optimizer(self.parameters, recipe, objective.new_parameters)
        self.steps_per_epoch = math.ceil(len(objective.train_rows) / recipe.batch_size)
        self.settings = {**asdict(recipe), **objective.settings}
        # These two may change on resuming, so that a run can move to another machine.
        del self.settings["micro_batch"], self.settings["precision"]
        self.state = State(precision=recipe.precision or best_precision(self.device))
        self.last = out / "last.safetensors"

    def train(self) -> list[dict[str, float]]:
        """Run to the end, or until validation stops improving. Returns the history."""
        try:
            if not self.last.exists():  # from now on, --resume knows the folder as this run's
                self.save_last()
            while len(self.state.history) < self.recipe.epochs:
                if self.state.epochs_since_best >= self.recipe.patience:
                    note(f"Stopping early: no gain for {self.recipe.patience} epochs.")
                    break
                self.train_epoch()
                self.finish_epoch()
            self.save_last(is_finished=True)
        except NotImplementedError:
            if self.state.step == 0:  # an open exercise: let the same command start afresh later
                self.last.unlink(missing_ok=True)
            raise
        except FloatingPointError:
            raise InputError(
                f"The loss stopped being finite at step {self.state.step + 1}. The last good "
                f"checkpoint is {newest(self.last)}. Start a new run with a lower --lr."
            ) from None
        return self.state.history

    def train_epoch(self) -> None:
        state, epoch = self.state, len(self.state.history)
        rows = torch.tensor(self.objective.train_rows)
        self.seed(-1 - epoch)
        batches = rows[torch.randperm(len(rows))].tensor_split(self.steps_per_epoch)
        batches = batches[state.step - epoch * self.steps_per_epoch :]
        if batches:  # a kill may have come between the last step and the validation
            self.take_steps(batches, f"Epoch {epoch + 1}")

    def take_steps(self, batches: Sequence[Tensor], name: str = "Training") -> None:
        """Run lab 4's loop on the batches. The bookkeeping hangs on the optimiser's hooks."""
        state, saved_at = self.state, time.monotonic()
        results: list[float] = []  # what the newest batch adds to state.sums

        def loss_of(batch: Tensor) -> Tensor:
            self.seed(state.step)
            loss, accuracy = self.measure(batch, training=True)
            results[:] = [x * len(batch) for x in (loss.item(), accuracy, 1)]
            return state.loss_scale.apply(loss) if state.precision == "float16" else loss

        def before_step(*_: object) -> None:
            for group in self.optimizer.param_groups:
                group["lr"] *= group.get("lr_factor", 1)

        def after_step(*_: object) -> None:
            nonlocal saved_at
            self.objective.constrain()
            state.step += 1
            state.sums = [total + x for total, x in zip(state.sums, results, strict=True)]
            bar.set_postfix_str(f"loss {state.sums[0] / state.sums[2]:.3f}", refresh=False)
            bar.update()
            if time.monotonic() - saved_at > SAVE_SECONDS:
                self.save_last()
                saved_at = time.monotonic()

        with (
            progress(name, len(batches), "step", show=is_leader()) as bar,
            self.optimizer.register_step_pre_hook(before_step),
            self.optimizer.register_step_post_hook(after_step),
        ):
            steps = (self.optimizer, self.rate_at, self.clip, state.step)
            labs.lab4.train_epoch(batches, loss_of, *steps)

    def rate_at(self, step: int) -> float:
        return rate_at(self.recipe, self.steps_per_epoch, step)

    def clip(self) -> None:
        """Clipping needs the true gradient: averaged over the processes, and scaled back."""
        average_gradients(self.parameters)
        if self.state.precision == "float16":
            self.state.loss_scale.undo(self.parameters)
        has_gradient = any(p.grad is not None for p in self.parameters)  # not after an overflow
        if has_gradient and not math.isfinite(
            labs.lab4.clip_gradients(self.parameters, MAX_GRAD_NORM)
        ):
            raise FloatingPointError

    def measure(self, rows: Tensor, training: bool) -> tuple[Tensor, float]:
        with autocast(self.device, self.state.precision):
            loss, accuracy = self.objective.loss(rows, training, self.recipe.micro_batch)
        if not loss.isfinite():
            raise FloatingPointError
        return loss, accuracy

    @torch.no_grad()
    def finish_epoch(self) -> None:
        """Validate, report and save."""
        torch.manual_seed(self.recipe.seed)  # the same batches after every epoch
        rows = torch.tensor(self.objective.validation_rows)
        batches = rows[torch.randperm(len(rows))].tensor_split(
            math.ceil(len(rows) / self.recipe.batch_size)
        )
        results = [self.measure(batch, training=False) for batch in batches]
        state = self.state
        row = {
            "loss": state.sums[0] / state.sums[2],
            "accuracy": state.sums[1] / state.sums[2],
            "validation_loss": sum(loss.item() for loss, _ in results) / len(results),
            "validation_accuracy": sum(accuracy for _, accuracy in results) / len(results),
            "lr": self.rate_at(state.step - 1),
        }
        state.history.append(row)
        state.sums = [0, 0, 0]
        if not is_leader():
            return
        note(
            f"epoch {len(state.history)}/{self.recipe.epochs}  "
            "loss {loss:.3f}  accuracy {accuracy:.1f}%  validation loss {validation_loss:.3f}  "
            "accuracy {validation_accuracy:.1f}%  lr {lr:.1e}".format(**row)
        )
        if state.epochs_since_best == 0:
            best = self.objective.finished_weights()
            write_checkpoint(
                self.out / "best.safetensors", best, self.objective.metadata, is_run=True
            )
        with replacing(self.out / "curves.png") as draft:
            training_curves(state.history).savefig(draft)
        self.save_last()  # last of all: after a kill before it, the rest is written again

    def seed(self, step: int) -> None:
        torch.manual_seed((self.recipe.seed * 1_000_003 + step) % 2**32)

    def save_last(self, is_finished: bool = False) -> None:
        """Write the model and all that resuming needs into one file.

        A finished run takes no more steps, so it keeps no optimiser state. Nor does it keep
        the frozen weights, which best.safetensors has too.
        """
        model = self.objective.model
        weights = model.state_dict()
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise FloatingPointError
        metadata: dict[str, Any] = {"state": asdict(self.state), "settings": self.settings}
        if not is_finished:
            for index, moments in self.optimizer.state_dict()["state"].items():
                weights |= {f"{OPTIMISER}{index}.{name}": value for name, value in moments.items()}
        elif names := [name for name, p in model.named_parameters() if not p.requires_grad]:
            frozen = {name: weights.pop(name) for name in names}
            metadata[FROZEN] = {"names": names, "digest": tensors_digest(frozen)}
        if is_leader():
            write_checkpoint(self.last, weights, self.objective.metadata | metadata, is_run=True)

    def resume(self) -> None:
        """Carry on from last.safetensors. A run that was killed before its first save restarts."""
        if not newest(self.last).exists():
            return
        metadata = read_metadata(newest(self.last), self.objective.metadata["format"])
        for name, value in self.settings.items():
            if (before := metadata["settings"].get(name)) != value:
                raise InputError(
                    f"{self.out} was trained with {name} {before}, and this run has {value}. "
                    "Resume with the same flags and data, or name a new --out."
                )
        weights = read_safetensors(newest(self.last))
        saved = self.optimizer.state_dict()
        for key in [key for key in weights if key.startswith(OPTIMISER)]:
            _, index, name = key.split(".")
            saved["state"].setdefault(int(index), {})[name] = weights.pop(key)
        self.optimizer.load_state_dict(saved)
        self.objective.model.load_state_dict(weights)
        stored = metadata["state"]
        self.state = State(**stored | {"loss_scale": LossScale(**stored.get("loss_scale", {}))})
        is_emulated = self.state.precision == "bfloat16" and not has_native_bfloat16(self.device)
        precision = best_precision(self.device) if is_emulated else self.state.precision
        if (precision := self.recipe.precision or precision) != self.state.precision:
            note(f"This run was in {self.state.precision}, and goes on in {precision}.")
            self.state.precision = precision
