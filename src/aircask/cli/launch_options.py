"""The options of formats/options.py on the command line."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from aircask.base.command_line import Decorator, NamedPath, repeated_option
from aircask.formats.options import DEFAULTS, JOB_OPTIONS, OPTIONS, FabricRequest, Option
from aircask.formats.queue_options import SCHEDULERS

MAX_SECONDS = 86_400


class AbsolutePath(NamedPath):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Path(str(super().convert(value, param, ctx))).absolute()


def launch_options(command: str, without: str = "") -> Decorator:
    """Those that this command takes. It gets them by the names of RunRequest's fields."""
    names = [name for name, option in OPTIONS.items() if command in option.commands]
    names.sort(key=lambda name: name != "ranks")  # it leads the help
    return _options([name for name in names if name != without])


def fabric_options() -> Decorator:
    return _options([one.name for one in fields(FabricRequest)])


def job_options(without: str) -> Decorator:
    """A job's options as plain texts, which the job file's reader then checks."""
    return _options([name for name in JOB_OPTIONS if name != without], as_texts=True)


def _options(names: list[str], as_texts: bool = False) -> Decorator:
    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for name in reversed(names):
            option, default = OPTIONS[name], DEFAULTS[name]
            details: dict[str, Any] = {"metavar": option.metavar, "multiple": default == ()}
            if as_texts:
                details["metavar"] = option.metavar or "|".join(option.choices) or "PATH"
            else:
                details |= {"type": _type(option), "default": default, "help": option.help}
            if option.kind is bool:
                details["is_flag"] = True
            function = click.option(*option.flags, name, **details)(function)
        return function

    return decorate


def _type(option: Option) -> object:
    if option.choices:
        return click.Choice(option.choices, case_sensitive=False)
    if option.kind is int:
        return click.IntRange(1, option.most)
    return AbsolutePath(exists=option.must_exist) if option.kind is Path else option.kind


def seconds_option(default: int, meaning: str) -> Decorator:
    def check(context: click.Context, option: click.Parameter, seconds: float) -> float:
        if not 0 < seconds <= MAX_SECONDS:  # FloatRange lets nan pass
            raise click.BadParameter(f"{seconds:g} is not above 0 and at most {MAX_SECONDS}")
        return seconds

    shown = f"{meaning} Default: {default}."
    return click.option(
        "--seconds", default=float(default), callback=check, metavar="S", help=shown
    )


def queue_options(more_help: str) -> Callable[[Any], Any]:
    """--slurm and its like, for `asked_options`."""

    def add(command: Any) -> Any:
        for key, program in reversed(SCHEDULERS.items()):
            text = f"An option of {program}. {more_help}"
            repeated_option(f"--{key}", metavar="OPTION=VALUE", help=text)(command)
        return command

    return add
