"""One who follows a guide, and finds that its commands print what it shows."""

import re

from tests.docs.pages import blocks_of
from tests.support.command import CHECKOUT
from tests.support.jobs import open_to_all

GUIDES = CHECKOUT / "docs/guides"


def as_pattern(shown):
    """Any run has its own numbers, folder and widths of columns. `...` stands for any text."""
    pattern = ""
    for part in re.findall(r"\.\.\.|/home/me/work|\d+(?:[.,]\d+)*| +|.", shown.strip()):
        if part == "...":
            pattern += ".*"
        elif part == "/home/me/work":
            pattern += r"\S+"
        elif part[0].isdigit():
            pattern += r"[\d.,]+"
        else:
            pattern += " +" if part[0] == " " else re.escape(part)
    return pattern


class Reader:
    """Types a guide's commands in one folder, and waits for its jobs as the guide says to."""

    def __init__(self, lab, image):
        self.lab, self.folder = lab, lab.workdir()
        (self.folder / image.name).symlink_to(lab.share(image))

    def follow(self, guide, in_place_of_fetching=None):
        for block in blocks_of(GUIDES / guide):
            if block.file:
                (self.folder / block.file).parent.mkdir(exist_ok=True)
                (self.folder / block.file).write_text(block.text)
                open_to_all((self.folder / block.file).parent)
            elif block.language == "console":
                for command, shown in block.commands:
                    self.type(command, shown)
            elif "--fetch" in block.text and in_place_of_fetching:
                in_place_of_fetching()
                open_to_all(self.folder)

    def type(self, command, shown):
        ran = self.lab.run(["bash", "-c", f"exec 2>&1; {command}"], cwd=self.folder, timeout=400)
        transcript = f"$ {command}\n{ran.stdout}"
        print(transcript)
        shows_failure = any(re.match(r"fail |aircask: (error|the debug log)", one) for one in shown)
        assert (ran.returncode != 0) == shows_failure, transcript
        printed = iter(ran.stdout.splitlines())
        for line in shown:
            pattern = as_pattern(line)
            is_there = line == "..." or any(re.fullmatch(pattern, one.strip()) for one in printed)
            assert is_there, f"the guide shows\n{line}\nand the command gave\n{transcript}"
        if "submit" in command:
            self.lab.wait_idle(400)
