"""What all commands share, the models' own among them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from aircask.base.errors import Check

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class NamedPath(click.Path):
    """An empty word, as from an unset variable, would otherwise mean the working directory."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("it is empty", param, ctx)
        return super().convert(value, param, ctx)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
PATH = NamedPath(path_type=Path)
FILE = NamedPath(dir_okay=False, path_type=Path)
PRESENT_FILE = NamedPath(exists=True, dir_okay=False, path_type=Path)
PRESENT_FOLDER = NamedPath(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def output_option(meaning: str, **details: Any) -> Decorator:
    return click.option("-o", "--output", type=PATH, metavar="FILE", help=meaning, **details)


def repeated_option(*names: str, help: str, **details: Any) -> Decorator:
    return click.option(*names, multiple=True, help=f"{help} May be repeated.", **details)


def print_json(result: Mapping[str, object]) -> None:
    click.echo(json.dumps(result, indent=2, default=str))


def print_result(as_json: bool, keys: Mapping[str, object], text: object) -> None:
    if as_json:
        print_json(keys)
    else:
        click.echo(text)


def print_checks(checks: Sequence[Check], as_json: bool) -> None:
    """Print findings, and exit 1 if any of them failed."""
    if as_json:
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        colours = {"ok": "green", "warn": "yellow", "fail": "red"}
        width = max((len(check.name) for check in checks), default=0)
        for check in checks:
            status = click.style(f"{check.status:4}", fg=colours[check.status])
            click.echo(f"{status}  {check.name:{width}}  {check.detail}")
            if check.fix:
                click.echo(f"{'':{width + 6}}  fix: {check.fix}")
    if any(check.status == "fail" for check in checks):
        raise SystemExit(1)
