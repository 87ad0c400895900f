"""Putting a turn's attached files into its workspace, each once."""

from functools import partial
from typing import NamedTuple

from toolcards.backends.acp.originals import NotFetchedError, Originals
from toolcards.backends.acp.processes import OpenSession
from toolcards.display.text import one_line
from toolcards.markup.markdown import plain
from toolcards.protocols.acp.job import Job


class Uploaded(NamedTuple):
    # Every file of the conversation, by its key.
    paths: dict[str, str]
    for_agent: str
    for_user: str


async def upload_all(
    job: Job, known: dict[str, str], session: OpenSession, originals: Originals
) -> Uploaded:
    """`known` are the files that the workspace has been given."""
    paths, for_user = dict(known), ""
    for file in job.uploads:
        if file.key in paths:
            continue
        try:
            data = await originals.fetch(file.file_id, job.user) if file.file_id else file.data
        except NotFetchedError as error:
            words = (
                f"The agent got at most excerpts of {plain(one_line(file.name))}, because {error}"
            )
            for_user += f"*{words}.*\n\n" * file.is_new
        else:
            paths[file.key] = await session.blocking(
                partial(session.workspace.upload, file.name, data)
            )
    lines = dict.fromkeys(
        f"- {paths[file.key]}{'' if file.is_new else ' (attached earlier)'}\n"
        for file in job.uploads
        if file.key in paths
    )
    job.uploads = []
    opening = "The user's attached files are in your working folder, whole:\n"
    return Uploaded(paths, f"{opening}{''.join(lines)}\n" if lines else "", for_user)
