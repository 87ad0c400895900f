"""Reading a list's query string."""

from collections.abc import Collection
from typing import NamedTuple, get_args

from starlette.requests import Request

from toolcards.model.cards import State
from toolcards.model.request import bad_request
from toolcards.store.browse import Filters

FILTERS = ("tool", "state", "model", "user", "text")
_DEFAULT_LIMIT = 50
_MOST_LIMIT = 500
_LONGEST_VALUE = 1000


class Query(NamedTuple):
    filters: Filters
    before: int | None
    limit: int


def parameters(request: Request, allowed: Collection[str]) -> dict[str, str]:
    """Those that are not empty. A misspelt filter is refused, since it would match everything."""
    for name, value in request.query_params.multi_items():
        if name not in allowed:
            raise bad_request(f"Unknown parameter `{name[:40]}`. Use: {', '.join(allowed)}.")
        if len(request.query_params.getlist(name)) > 1:
            raise bad_request(f"`{name}` is given more than once.")
        if len(value) > _LONGEST_VALUE or "\0" in value:
            raise bad_request(f"`{name}` has a NUL or more than {_LONGEST_VALUE} characters.")
    return {name: value for name, value in request.query_params.items() if value}


def read_query(request: Request, filters: Collection[str]) -> Query:
    given = parameters(request, (*filters, "limit", "cursor"))
    limit, cursor = given.pop("limit", str(_DEFAULT_LIMIT)), given.pop("cursor", None)
    if not _is_number(limit) or not 1 <= int(limit) <= _MOST_LIMIT:
        raise bad_request(f"`limit` must be a whole number from 1 to {_MOST_LIMIT}.")
    if cursor and not _is_number(cursor):
        raise bad_request("`cursor` must be the `next` of an earlier page.")
    if "state" in given and given["state"] not in get_args(State):
        raise bad_request(f"`state` must be one of: {', '.join(get_args(State))}.")
    given["text"] = given.get("text", "").strip()
    return Query(Filters(**given), int(cursor) if cursor else None, int(limit))


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 18
