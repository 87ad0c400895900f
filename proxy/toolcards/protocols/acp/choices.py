"""An agent's models, modes and efforts, and how a client's name for a model picks among them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from toolcards.jsontext import Json, member, objects, string

MODEL, MODE, EFFORT = "model", "mode", "thought_level"
_WORDS = {MODEL: "model", MODE: "mode", EFFORT: "reasoning_effort"}
# Before `configOptions`, each had its own field, list, key and method.
_OLDER = {
    MODEL: ("models", "availableModels", "modelId", "currentModelId"),
    MODE: ("modes", "availableModes", "id", "currentModeId"),
}


class Choice(NamedTuple):
    values: tuple[str, ...]
    current: str
    # The id of its config option. Empty if it has a method of its own.
    option: str = ""


class UnknownChoiceError(ValueError):
    def __init__(self, category: str, wanted: str, choice: Choice | None) -> None:
        known = f"It has: {', '.join(choice.values)}." if choice else "It offers none."
        super().__init__(f"The agent has no {_WORDS[category]} {wanted!r}. {known}")


def read_choices(result: Json) -> dict[str, Choice]:
    """By category, from a response or an update."""
    found = {}
    for category, (field, listed, key, current) in _OLDER.items():
        state = member(result, field)
        if values := tuple(string(one, key) for one in objects(state.get(listed))):
            found[category] = Choice(values, string(state, current))
    for option in reversed(objects(result.get("configOptions"))):
        groups = (objects(one.get("options")) or [one] for one in objects(option.get("options")))
        values = tuple(string(one, "value") for group in groups for one in group)
        if values and (category := string(option, "category")) in _WORDS:
            found[category] = Choice(values, string(option, "currentValue"), string(option, "id"))
    return found


def pick(suffix: str, effort: str, choices: Mapping[str, Choice]) -> dict[str, str]:
    """`suffix` is `/MODEL`, `:MODE`, both or neither. Raises UnknownChoiceError."""
    wanted = _split(suffix, choices)
    if effort and EFFORT in choices:
        wanted[EFFORT] = effort
    for category, value in wanted.items():
        choice = choices.get(category)
        if not choice or value not in (*choice.values, choice.current):
            raise UnknownChoiceError(category, value, choice)
    return wanted


def suffixes(choices: Mapping[str, Choice]) -> Iterator[str]:
    for category, sign in ((MODEL, "/"), (MODE, ":")):
        yield from (
            (sign + value for value in choices[category].values) if category in choices else ()
        )


def request_for(category: str, choice: Choice, value: str) -> tuple[str, Json]:
    """The method that sets it, and its parameters but for the session."""
    if choice.option:
        return "session/set_config_option", {"configId": choice.option, "value": value}
    return f"session/set_{category}", {f"{category}Id": value}


def _split(suffix: str, choices: Mapping[str, Choice]) -> dict[str, str]:
    """The ids of both may hold colons."""
    if not suffix.startswith("/"):
        return {MODE: suffix[1:]} if suffix else {}
    rest, models = suffix[1:], choices[MODEL].values if MODEL in choices else ()
    fitting = (one for one in models if f"{rest}:".startswith(f"{one}:"))
    model = max(fitting, key=len, default=rest)
    return {MODEL: model, **_split(rest[len(model) :], choices)}
