"""A run whose set-up changed on the way is repeated as one job for each set-up."""

from dataclasses import replace

from aircask.base.errors import Check
from aircask.base.words import counted
from aircask.formats.record.types import File, Record, RecordedFiles
from aircask.models import find_model, model_names

LAST_SET_UP = "--last-set-up runs all of it under the last stage's set-up, unverified."


def repeatable(record: Record) -> tuple[Record, list[Check]]:
    """The record with each stage ending by itself where it was seen to end."""
    checks = []
    if len(record.stages) > 1 and record.stages[0].unknown and _first_left_only_inputs(record):
        record = record.changed(stages=record.stages[1:], files=_sooner(record.files, 1))
    if not record.stages and (part := _part_of_earlier_jobs(record)):
        detail = (
            f"its first {part} ran in earlier jobs, whose set-up "
            "it does not hold. They are repeated under the last job's, which is not verified"
        )
        checks.append(Check("record", "warn", detail))
    for number, stage in enumerate(record.stages):
        name = f"stage {number + 1}, from {stage.start or 'the start'} to {stage.end or 'the end'},"
        if stage.unknown or not (stage.job and stage.image):
            why = stage.unknown or "its set-up is not in the record"
            checks.append(Check("stages", "fail", f"{name} cannot be repeated: {why}", LAST_SET_UP))
        elif stage.status != "completed" and stage is not record.stages[-1]:
            if ended := _ending_early(record, number):
                record = ended
            else:
                detail = f"{name} was cut short, and its job cannot be made to end there"
                checks.append(Check("stages", "fail", detail, LAST_SET_UP))
    if len(record.stages) > 1 and not checks:
        detail = f"{counted(len(record.stages), 'job')} in turn, each under its recorded set-up"
        checks.append(Check("stages", "ok", detail))
    return record, checks


def _first_left_only_inputs(record: Record) -> bool:
    """Never so for a command, whose checkpoint the next stage has overwritten."""
    return record.model != "command" and all(file.stage != 0 for file in record.files.outputs)


def _part_of_earlier_jobs(record: Record) -> str:
    if record.segments and record.segments[0].days_before:
        return f"{record.segments[0].days_before:g} days"
    went_on = record.model == "command" and record.attempts and record.attempts[0].progress
    return "steps" if went_on else ""


def under_the_last_set_up(record: Record) -> tuple[Record, list[Check]]:
    if len(record.stages) < 2:
        return repeatable(record)
    last = record.at_stage(len(record.stages) - 1)
    files = _sooner(last.files, len(record.stages))
    detail = f"the run had {len(record.stages)} set-ups, and all of it is repeated under the last"
    as_one = replace(record.stages[-1], start=record.stages[0].start)
    stages = [] if any(stage.unknown for stage in record.stages) else [as_one]
    warning = Check("stages", "warn", detail, "The numbers may differ.")
    return last.changed(files=files, stages=stages), [warning]


def _sooner(files: RecordedFiles, by: int) -> RecordedFiles:
    """As if each had been read that many stages earlier, or else in the first."""

    def earlier(listed: list[File]) -> list[File]:
        return [replace(f, stage=max(0, f.stage - by), later=earlier(f.later)) for f in listed]

    return replace(files, configuration=earlier(files.configuration), inputs=earlier(files.inputs))


def _ending_early(record: Record, number: int) -> Record | None:
    stage = record.stages[number]
    if record.model not in model_names() or not (stage.job and stage.end):
        return None
    script = _script_of(record, stage.job.get("script"))
    then = script and script.at(number)
    ended = find_model(record.model).ending_at(stage.end, stage.job, (then and then.text) or "")
    if ended is None:
        return None
    stages = [replace(one, job=ended[0]) if one is stage else one for one in record.stages]
    configuration = record.files.configuration
    if script and then and ended[1] != then.text:
        versions = {one.stage: replace(one, later=[]) for one in script.versions}
        versions.setdefault(number + 1, replace(then, stage=number + 1))
        versions[number] = replace(then, stage=number, text=ended[1])
        first, *later = (versions[key] for key in sorted(versions))
        edited = replace(first, later=later)
        configuration = [edited if file is script else file for file in configuration]
    return record.changed(stages=stages, files=replace(record.files, configuration=configuration))


def _script_of(record: Record, path: object) -> File | None:
    files = record.files.configuration
    return next((one for one in files if path in (one.path, f"{record.workdir}/{one.path}")), None)
