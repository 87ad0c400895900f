"""A request for permission, and the option that answers it.

Only options for this one call are chosen. The others write a rule, or change the agent's mode.
"""

from typing import Any, NamedTuple

from toolcards.jsontext import Json, member, string, well_formed
from toolcards.model.events import CallUpdate
from toolcards.protocols.acp.calls import Call

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}


class Permission(NamedTuple):
    request_id: Any
    call: Call
    options: list[Json]

    @property
    def can_allow_once(self) -> bool:
        return bool(self._of_kind("allow_once"))

    def question(self) -> CallUpdate:
        about, ways = self.call.description, self._of_kind("allow_once")
        # Here the option says more than "go on", so the user must see it.
        is_choice = len(ways) > 1 or (ways and about.kind == "switch_mode")
        remark = f"Allowing this answers: {string(ways[0], 'name')}" if is_choice else ""
        return self.call.question(about.ask(can_allow_once=bool(ways), remark=well_formed(remark)))

    def response(self) -> Json:
        for option in self._of_kind("allow_once" if self.call.allowed else "reject_once"):
            return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
        return CANCELLED

    def allows(self, response: Json) -> bool:
        chosen = member(response, "outcome").get("optionId")
        ways = self._of_kind("allow_once") + self._of_kind("allow_always")
        return any(option.get("optionId") == chosen for option in ways)

    def _of_kind(self, kind: str) -> list[Json]:
        return [option for option in self.options if option.get("kind") == kind]
