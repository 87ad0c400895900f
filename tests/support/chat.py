"""A conversation as a plain chat client holds it: text alone, sent whole with each message."""

import re
import secrets

from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import Stream, assistant, user
from toolcards.model.answers import HEADING
from toolcards.store import schema

KEY = "client-key-for-tests"


class Chat:
    def __init__(self, proxy, model="m"):
        self.proxy, self.model, self.messages = proxy, model, []
        self.headers = {"authorization": f"Bearer {KEY}", "x-conversation-id": secrets.token_hex(8)}

    def another(self):
        return Chat(self.proxy, self.model)

    async def post(self, prompt, **body):
        """Sends a message without keeping it."""
        messages = [*self.messages, *([user(prompt)] if prompt else [])]
        return await self.proxy.post(messages, "/v1", self.headers, model=self.model, **body)

    async def say(self, prompt, **body):
        response = await self.post(prompt, **body)
        assert response.status_code == 200, response.text
        reply = Stream(response.content)
        self.messages += [*([user(prompt)] if prompt else []), assistant(reply.text)]
        return reply

    async def edit(self, prompt):
        """Replaces the last message."""
        del self.messages[-2:]
        return await self.say(prompt)

    def open(self, prompt):
        self.messages.append(user(prompt))
        return self.proxy.open(self.messages, "/v1", self.headers, model=self.model)

    async def stop(self, prompt, running=lambda: True):
        """Presses Stop once there is a card, and `running` holds."""
        async with self.open(prompt) as live:
            reply = await live.until(lambda stream: stream.cards)
            await until(running, 120)
        self.messages.append(assistant(reply.text))
        await until(
            lambda: "open" not in [r["state"] for r in rows(self.proxy.store, schema.replies)]
        )
        return reply

    async def restart(self, start):
        """`start` gives a chat with a new proxy on the same store."""
        self.proxy.stop()
        await self.proxy.serving
        self.proxy = (await start()).proxy


def blocks_in(question):
    """The text of its code blocks, with long lines joined again."""
    blocks = re.findall(r"(?ms)^(`{3,})\w+\n(.*?)\n\1$", question.partition(HEADING)[2])
    return [text.replace("\N{LEFTWARDS ARROW WITH HOOK}\n", "") for _, text in blocks]


def states(reply):
    return [card["state"] for card in reply.cards]
