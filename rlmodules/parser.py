"""jsonargparse's errors as one line that names the cause."""

import re
from typing import Any, NoReturn

from lightning.pytorch.cli import LightningArgumentParser

from rlmodules.curriculum import Schedule
from rlmodules.errors import unknown
from rlmodules.objectives import KL, Advantage, Loss
from rlmodules.registry import subclasses

_BY_NAME: dict[str, type] = {
    "data.schedule": Schedule,
    "model.advantage": Advantage,
    "model.loss": Loss,
    "model.kl": KL,
}
_UNION_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|Expected a path but"
    r"|Problem with given class_path|Parser key \S+:$"
)


class Parser(LightningArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["allow_abbrev"] = False  # or a misspelt flag may pass for another
        super().__init__(*args, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # an inner parser, whose error reaches the outer one
            super().error(message, ex)
        self.exit(2, f"Error: {self._explain(message)}\n")

    def _explain(self, message: str) -> str:
        key = ".".join(re.findall(r'Parser key "(.+?)"', message))
        misspelt = re.search(
            r"unrecognized arguments: --([\w.]+)|not accept option '(.+?)'|Option '(.+?)' is not", message
        )
        if misspelt:
            name = ".".join(filter(None, (key, *misspelt.groups())))
            if owner := re.search(r"class_path '(.+?)'", message):
                return f"Unknown option '{name}' of {owner[1].rpartition('.')[2]}. See --{key}.help {owner[1]}."
            return str(unknown("option", name, self._options()))
        if name_only := re.search(r"dot import path string: (.*)", message):
            classes: list[type] = subclasses(_BY_NAME[key]) if key in _BY_NAME else []
            if classes:
                return str(unknown(key, name_only[1], [kind.__name__ for kind in classes]))
            return f"{key}: '{name_only[1]}' is not a known class. Give its import path."
        return f"{key}: {causes(message)}" if key else causes(message)

    def _options(self) -> set[str]:
        parsers = [self, *getattr(self._subcommands_action, "_name_parser_map", {}).values()]
        return {action.dest for parser in parsers for action in parser._actions}


def causes(message: str) -> str:
    """What is left of a message without the account of each member of a union type."""
    lines = (line.strip().removeprefix("- ") for line in message.partition("Not a valid subclass")[0].splitlines())
    kept = [re.sub(r'^Parser key "\S+": ', "", line) for line in lines if line and not _UNION_NOISE.match(line)]
    return re.sub(r"<class '(.+?)'>|typing\.Literal", r"\1", " ".join(dict.fromkeys(kept))) or message
