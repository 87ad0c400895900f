"""The viewer's look-ups. They block, and each does a bounded amount of work.

A page walks one index from new to old and tests the other filters on the rows that it passes. It
stops when it is full or has looked for long enough, so a short page can still have a cursor.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from msgspec import Struct

from toolcards.display import ToolStyle
from toolcards.jsontext import dumps
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.schema import cards, replies
from toolcards.store.titles import SOURCES, TitleSearch

Condition = sa.ColumnElement[bool]
Equality = tuple[sa.Column[str], str]
Query = TypeVar("Query", bound=sa.Select[*tuple[Any, ...]])

MOST_COUNTED = 1000
_MOST_NAMES = 300
_SCAN_BATCH = 500
_SCAN_ROWS = 20_000
_SCAN_SECONDS = 0.05
_PAGE_CHARS = 16_000_000
_REPLIES_PER_PAGE = 20
# How a row meets the filters. Only computing a title can settle `_MAYBE`.
_NO, _MAYBE, _YES = range(3)


class Filters(Struct, frozen=True, kw_only=True):
    tool: str = ""
    state: str = ""
    model: str = ""
    user: str = ""
    conversation: str = ""
    text: str = ""


class Conversation(NamedTuple):
    id: str
    title: str
    model: str
    state: str
    started_at: float  # of its latest reply
    user: str
    user_name: str
    calls: int = 0
    failed: int = 0
    waiting: int = 0  # for an approval


class Reply(NamedTuple):
    row: ReplyRow
    # Of all its cards, although `cards` may leave some out.
    anchors: Sequence[int]
    cards: Sequence[CardRow]
    # The id of the stored reply before it in the conversation.
    earlier: str | None = None
    # Whether it comes from its run, and what that knows of a silence.
    is_live: bool = False
    only_keeps_alive: bool = False


class _Test(NamedTuple):
    grade: sa.ColumnElement[int]
    # Given the ids of rows that are graded `_MAYBE`, those that match.
    settle: Callable[[list[str]], Container[str]]


def find_cards(
    connection: sa.Connection,
    filters: Filters,
    before: int | None,
    limit: int,
    styles: Mapping[str, ToolStyle],
) -> tuple[list[CardRow], int | None]:
    """Cards, newest first, and the `before` of the next page."""
    indexed, titles = _equalities(filters), TitleSearch(filters.text, styles)

    def settle(ids: list[str]) -> set[str]:
        return {row.card.id for row in titles.among(connection, cards.c.id.in_(ids))}

    test = None
    if indexed[1:] or filters.text:
        test = _Test(_card_grade(connection, indexed[1:], filters.text, titles), settle)
    found, cursor = _scan(connection, cards, next(iter(indexed), None), test, before, limit)
    query = sa.select(cards).where(cards.c.seq.in_(found)).order_by(cards.c.seq.desc())
    page, size = [], 0
    with connection.execute(query.execution_options(yield_per=20)) as rows:
        for row in rows:
            page.append(CardRow.of(row))
            size += len(row.call_text) + len(row.result or "")
            size += sum(len(file.url) for file in page[-1].card.attachments)
            if size > _PAGE_CHARS:
                return page, row.seq
    return page, cursor


def find_conversations(
    connection: sa.Connection,
    filters: Filters,
    before: int | None,
    limit: int,
    styles: Mapping[str, ToolStyle],
) -> tuple[dict[str, str], int | None]:
    """Conversations, each with its newest reply that matches. A later page may name one again."""
    test = (
        None if filters == Filters(user=filters.user) else _reply_test(connection, filters, styles)
    )
    index = (replies.c.user, filters.user) if filters.user else None
    found, cursor = _scan(connection, replies, index, test, before, limit * 10)
    query = sa.select(replies.c.seq, replies.c.conversation, replies.c.id)
    query = query.where(replies.c.seq.in_(found)).order_by(replies.c.seq.desc())
    hits: dict[str, str] = {}
    for seq, conversation, reply_id in connection.execute(query).all():
        if len(hits) == limit and conversation not in hits:
            return hits, seq + 1
        hits.setdefault(conversation, reply_id)
    return hits, cursor


def _scan(
    connection: sa.Connection,
    table: sa.Table,
    index: Equality | None,
    test: _Test | None,
    before: int | None,
    limit: int,
) -> tuple[list[int], int | None]:
    """The test is a column and no WHERE clause, so that the LIMIT bounds the rows it reads."""
    batch = _SCAN_BATCH if test else limit + 1
    query = sa.select(table.c.seq, table.c.id, test.grade if test else sa.literal(_YES))
    query = _along(query, *index) if index else query.order_by(table.c.seq.desc())
    found: list[int] = []
    deadline = time.monotonic() + _SCAN_SECONDS
    for _ in range(0, _SCAN_ROWS, batch):
        rest = query if before is None else query.where(table.c.seq < before)
        rows = connection.execute(rest.limit(batch)).all()
        unsure = [key for _, key, grade in rows if grade == _MAYBE]
        settled = test.settle(unsure) if test and unsure else ()
        found += [seq for seq, key, grade in rows if grade == _YES or key in settled]
        if len(found) > limit:
            return found[:limit], found[limit - 1]
        if len(rows) < batch:
            return found, None
        before = rows[-1].seq
        if time.monotonic() > deadline:
            break
    return found, before


def _along(
    query: Query, column: Any, value: object, order: Callable[[Any], Any] = sa.desc
) -> Query:
    """The rows where a column has a value, in the order of its index on (column, seq).

    Given a plain equality and a common value, PostgreSQL walks the whole table by seq instead.
    """
    return query.where(column.in_([value, value])).order_by(
        order(column), order(column.table.c.seq)
    )


def _holds(*tests: Condition) -> sa.ColumnElement[int]:
    """1 or 0. No planner takes an index for a condition in this form."""
    return sa.case((sa.and_(sa.true(), *tests), 1), else_=0)


def _equalities(filters: Filters) -> list[Equality]:
    """Each has an index. The one that is likely to match least comes first."""
    state, tool = (cards.c.state, filters.state), (cards.c.name, filters.tool)
    middle = (tool, state) if filters.state == "success" else (state, tool)
    narrow = (cards.c.conversation, filters.conversation), (cards.c.user, filters.user)
    pairs = *narrow, *middle, (cards.c.model, filters.model)
    return [(column, value) for column, value in pairs if value]


def _mentions(connection: sa.Connection, text: str, *columns: sa.ColumnElement[str]) -> Condition:
    if connection.dialect.name == "sqlite":  # its LIKE ignores case without copying the text
        return sa.or_(*(column.contains(text, autoescape=True) for column in columns))
    return sa.or_(*(column.icontains(text, autoescape=True) for column in columns))


def _card_grade(
    connection: sa.Connection, equalities: Sequence[Equality], text: str, titles: TitleSearch
) -> sa.ColumnElement[int]:
    others = _holds(*(column == value for column, value in equalities))
    if not text:
        return others * _YES
    said = _mentions(connection, text, cards.c.name, cards.c.call_text, cards.c.result)
    words = (supplied | _mentions(connection, word, *SOURCES) for word, supplied in titles.words())
    return sa.case(
        (others == 0, _NO),
        (sa.or_(cards.c.id == text, said), _YES),
        (sa.and_(sa.true(), *words), _MAYBE),
        else_=_NO,
    )


def _reply_test(
    connection: sa.Connection, filters: Filters, styles: Mapping[str, ToolStyle]
) -> _Test:
    """A reply matches through one of its cards, or by its own state and words."""
    text, titles = filters.text, TitleSearch(filters.text, styles)
    by_itself: list[Condition] = [sa.false()] if filters.tool else []
    if filters.state:
        state = {"running": "open", "pending": "waiting"}.get(filters.state, filters.state)
        by_itself.append(replies.c.state == state)
    if text:
        words = replies.c["prompt", "text", "reasoning", "refusal", "error", "conversation"]
        # An upstream's error is stored as the JSON that it came in, and shown without the escapes.
        escaped = _mentions(connection, dumps(text).decode()[1:-1], replies.c.error)
        by_itself.append(sa.or_(_mentions(connection, text, *words), escaped))
    asked = _equalities(Filters(tool=filters.tool, state=filters.state))
    by_card = _card_grade(connection, asked, text, titles)
    # An aggregate, because PostgreSQL may answer EXISTS by testing every card once.
    best = sa.select(sa.func.max(by_card)).where(cards.c.reply_id == replies.c.id)
    grade = sa.case(
        (replies.c.model != filters.model if filters.model else sa.false(), _NO),
        (sa.and_(sa.true(), *by_itself), _YES),
        else_=best.scalar_subquery(),
    )

    def settle(ids: list[str]) -> set[str]:
        found = titles.among(connection, cards.c.reply_id.in_(ids), by_card == _MAYBE)
        return {row.reply_id for row in found}

    return _Test(grade, settle)


_ID = sa.bindparam("conversation", type_=replies.c.conversation.type)
# The approval lies behind the result in a row, so it is read only where it can matter.
_standing = sa.case(
    (cards.c.state.not_in(("pending", "error")), cards.c.state),
    (cards.c.approval.in_(("asked", "denied")), cards.c.approval),
    else_=cards.c.state,
)
_standings = sa.select(_standing.label("state"))
_recent = _along(_standings, cards.c.conversation, _ID).limit(MOST_COUNTED).subquery()
_first = _along(sa.select(replies.c.prompt), replies.c.conversation, _ID, sa.asc).limit(1)
_FIGURES = sa.select(
    _first.correlate(None).scalar_subquery(),
    replies.c.model,
    replies.c.state,
    replies.c.started_at,
    replies.c.user,
    replies.c.user_name,
    sa.select(sa.func.count()).select_from(_recent).scalar_subquery(),
    sa.select(sa.func.count()).where(_recent.c.state == "error").scalar_subquery(),
    sa.select(sa.func.count()).where(_recent.c.state == "asked").scalar_subquery(),
)
_SUMMARY = _along(_FIGURES, replies.c.conversation, _ID).limit(1)


def conversation(connection: sa.Connection, conversation_id: str) -> Conversation | None:
    row = connection.execute(_SUMMARY, {"conversation": conversation_id}).first()
    return Conversation(conversation_id, *row) if row else None


def title(connection: sa.Connection, conversation_id: str) -> str | None:
    """The prompt of its first stored reply."""
    prompt: str | None = connection.scalar(_first, {"conversation": conversation_id})
    return prompt


_other = replies.alias()
_before = sa.select(_other.c.id).where(_other.c.seq < replies.c.seq)
_EARLIER = _along(_before, _other.c.conversation, replies.c.conversation).limit(1)
_REPLIES = sa.select(replies, _EARLIER.scalar_subquery().label("earlier"))


def latest_replies(
    connection: sa.Connection, conversation_id: str, until: str = "", known: Container[str] = ()
) -> list[Reply]:
    """A page that ends with the reply `until`, or the newest. `known` cards are left out."""
    query = _along(_REPLIES, replies.c.conversation, conversation_id).limit(_REPLIES_PER_PAGE)
    if until:
        last = sa.select(_other.c.seq).where(_other.c.id == until).scalar_subquery()
        query = query.where(replies.c.seq <= last)
    return _with_cards(connection, connection.execute(query).all()[::-1], known)


def replies_among(
    connection: sa.Connection, conversation_id: str, ids: Collection[str], known: Container[str]
) -> list[Reply]:
    ours = _holds(replies.c.conversation == conversation_id) == 1
    query = _REPLIES.where(replies.c.id.in_(ids), ours).order_by(replies.c.seq)
    return _with_cards(connection, connection.execute(query).all(), known)


def _with_cards(
    connection: sa.Connection, rows: Sequence[sa.Row[Any]], known: Container[str]
) -> list[Reply]:
    anchors: defaultdict[str, list[int]] = defaultdict(list)
    loaded: defaultdict[str, list[CardRow]] = defaultdict(list)
    places = sa.select(cards.c.id, cards.c.reply_id, cards.c.anchor)
    places = places.where(cards.c.reply_id.in_([row.id for row in rows]))
    wanted = []
    for card_id, reply_id, anchor in connection.execute(places.order_by(cards.c.position)).all():
        anchors[reply_id].append(anchor)
        if card_id not in known:
            wanted.append(card_id)
    for at in range(0, len(wanted), _SCAN_BATCH):
        query = sa.select(cards).where(cards.c.id.in_(wanted[at : at + _SCAN_BATCH]))
        for card in connection.execute(query.order_by(cards.c.position)):
            loaded[card.reply_id].append(CardRow.of(card))
    return [Reply(ReplyRow.of(row), anchors[row.id], loaded[row.id], row.earlier) for row in rows]


def distinct(connection: sa.Connection, column: sa.Column[str]) -> list[str]:
    """An indexed column's values, by one hop along the index for each."""
    after = sa.select(column).where(column > sa.bindparam("last")).order_by(column).limit(1)
    values = [""]
    while len(values) <= _MOST_NAMES and (value := connection.scalar(after, {"last": values[-1]})):
        values.append(value)
    return values[1:]
