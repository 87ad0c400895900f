"""What particular models refuse or need, by the model's name."""

import re
from functools import lru_cache
from typing import Literal

from toolcards.jsontext import Json, present
from toolcards.model.request import Settings

ModelRule = Literal[
    "adaptive_thinking",
    "no_sampling",
    "one_sampling",
    "max_completion_tokens",
    "no_reasoning_effort",
    "effort_up_to_high",
    "one_system_message",
    "no_user_after_tool",
    "empty_tool_calls",
    "long_ids",
    "unsigned_thinking",
    "all_reasoning",
    "hermes",
]

_MODELS: dict[str, tuple[ModelRule, ...]] = {
    r"claude-(?:(?:[a-z]+-)?(?:4[-.](?:[7-9]|\d\d)|[5-9])(?!\d)|mythos)": (
        "adaptive_thinking",
        "no_sampling",
    ),
    r"claude-(?:[a-z]+-)?4[-.][1-6](?!\d)": ("one_sampling",),
    r"(?:^|[/.:])o\d|gpt-[5-9]": ("max_completion_tokens", "no_sampling"),
    r"gpt-[34]": ("no_reasoning_effort",),
    r"(?:^|[/.:])o\d|gpt-5(?!\.[2-9])|gpt-oss|gemini|grok": ("effort_up_to_high",),
    r"deepseek": ("all_reasoning",),
    r"hermes-agent": ("hermes",),
    r"qwen": ("one_system_message",),
    r"(?:mi[sx]|minis|codes|devs|magis|pix|vox)tral": ("no_user_after_tool", "empty_tool_calls"),
    r"deepseek|kimi|glm|minimax|qwen|gpt-oss": ("unsigned_thinking", "long_ids"),
    r"gemini|gemma|grok|llama": ("long_ids",),
}


@lru_cache(maxsize=256)
def rules_of(model: str) -> frozenset[ModelRule]:
    matching = (rules for name, rules in _MODELS.items() if re.search(name, model, re.IGNORECASE))
    return frozenset(rule for rules in matching for rule in rules)


def sampling(settings: Settings, rules: frozenset[ModelRule]) -> Json:
    if "no_sampling" in rules:
        return {}
    only_temperature = "one_sampling" in rules and settings.temperature is not None
    return present(
        temperature=settings.temperature, top_p=None if only_temperature else settings.top_p
    )
