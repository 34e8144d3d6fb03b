"""A problem string in benchdnn's notation: its first case, and a list of them all."""

from primd.schemas.errors import InvalidArgument, OverLimit
from primd.schemas.notation import cases, shell
from primd.schemas.notation.command import Case, Command, first_driver
from primd.schemas.notation.draft import Json, abridged

_MAX_ALTERNATIVES, _MAX_LISTED_LENGTH = 256, 1 << 20


def read(text: str) -> tuple[Json, list[str], list[str]]:
    """The first case's spec, every case as a string if there are several, and what was assumed."""
    pasted = shell.read(text)
    all_cases: list[Case] = []
    listed: list[str] = []
    notes: list[str] = []
    length = 0
    for arguments in pasted.commands:
        driver = first_driver(arguments)
        command = Command(driver or "conv")
        notes += [] if driver else ["the driver is --conv, where none is named"]
        earlier = set(listed)  # benchdnn's output repeats the cases of its command
        for case in command.cases(arguments):
            string = str(case)
            length += len(string)
            if string not in earlier:
                all_cases.append(case)
                listed.append(string)
            if len(all_cases) > _MAX_ALTERNATIVES or length > _MAX_LISTED_LENGTH:
                raise OverLimit(
                    f"the text lists over {_MAX_ALTERNATIVES} problems, "
                    f"or over {_MAX_LISTED_LENGTH:,} characters of them; list fewer"
                )
        notes += _ignored_options(command)
    if not all_cases:
        why = f" ({pasted.assumed[0]})" if pasted.assumed else ""
        raise InvalidArgument(
            f"the problem has no shape{why}; end it with one, as in --matmul 16x32:32x64"
        )
    spec, assumed = cases.read(all_cases[0])
    return spec, listed if len(listed) > 1 else [], abridged([*assumed, *notes, *pasted.assumed])


def _ignored_options(command: Command) -> list[str]:
    notes = [f"--{name} has no effect, since no shape comes after it" for name in command.unused]
    if command.harness:
        notes.append(f"the harness's options are ignored: --{', --'.join(command.harness)}")
    return notes
