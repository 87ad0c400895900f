"""A reply's sources and linked files, as lists below its text.

LibreChat's own citations come only from its own search tools, and nothing in a card is a link.
"""

import re
from urllib.parse import quote

from toolcards.clients.labels import is_web
from toolcards.display.text import one_line

_MOST = 100
_LONGEST_URL = 4000
_LONGEST_TITLE = 120
# A backslash will not do: LibreChat takes `\[` and `\(` for the start of a formula.
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|$!:\ue200-\ue206]")


class Links:
    def __init__(self, heading: str) -> None:
        self._heading = heading
        self._titles: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._titles)

    def add(self, url: str, title: str) -> None:
        is_link = is_web(url) and len(url) <= _LONGEST_URL
        if is_link and len(self._titles) < _MOST and not self._titles.get(url):
            self._titles[url] = title

    def take(self, said: str) -> str:
        """The list, less what the text `said` links to already. It is then empty."""
        titles, self._titles = self._titles, {}
        lines = [_line(url, title) for url, title in titles.items() if f"]({url})" not in said]
        return f"\n\n**{self._heading}**\n\n{''.join(lines)}" if lines else ""


def _line(url: str, title: str) -> str:
    shown = one_line(title.strip() or url, _LONGEST_TITLE)
    label = _MARKUP.sub(lambda match: f"&#{ord(match[0])};", shown)
    return f"1. [{label}]({quote(url, safe='%/:?#@&=+,;!~', errors='replace')})\n"
