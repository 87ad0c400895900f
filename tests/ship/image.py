"""The container files, read so that their commands can run where no Docker engine does."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())


def instructions(name):
    """The arguments of each Dockerfile instruction of this kind."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{name} ")]


def environment(service, variables):
    """A compose service's environment, with `${NAME:-default}` filled in."""
    given = COMPOSE["services"][service]["environment"]

    def filled(match):
        return variables.get(match[1]) or match[2]

    return {name: re.sub(r"\$\{(\w+):-(.*?)\}", filled, text) for name, text in given.items()}


class Image:
    """The image's files under `folder`. Its commands run as the image's user, on loopback."""

    def __init__(self, folder):
        self.folder = folder
        self.user = int(instructions("USER")[0])
        self.health_check = json.loads(instructions("HEALTHCHECK")[0].partition(" CMD ")[2])
        self.entrypoint = [self.moved(word) for word in json.loads(instructions("ENTRYPOINT")[0])]
        # Only root can become another user, and nobody else has to.
        dropped = [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups"]
        self.as_user = ["setpriv", *dropped] if os.geteuid() == 0 else []

    def moved(self, text):
        return re.sub(r"/(?:opt/toolcards|usr/local/bin|data)\b", rf"{self.folder}\g<0>", text)

    def environ(self, **more):
        baked = dict(word.split("=") for word in shlex.split(self.moved(instructions("ENV")[0])))
        path = self.moved("/usr/local/bin:/usr/bin:/bin")
        return {"PATH": path, **baked, "TOOLCARDS_HOST": "127.0.0.1", **more}

    def script(self, source, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(self.moved((ROOT / source).read_text()))
        shutil.copymode(ROOT / source, target)
        return target

    def build(self):
        context = self.folder / "src"
        context.mkdir()
        for *sources, target in map(str.split, instructions("COPY")):
            if target.startswith("/usr/local/bin"):
                self.script(*sources, Path(self.moved(target)))
            elif target == "./":
                for source in sources:
                    shutil.copy(ROOT / source, context)
            elif not sources[0].startswith("--from"):
                shutil.copytree(ROOT / sources[0], context / target)
        # The system's Python, which any user can run.
        environ = {**os.environ, "PATH": "/usr/bin:/bin"}
        install = self.moved(instructions("RUN")[0])
        subprocess.run(["sh", "-c", install], cwd=context, env=environ, check=True)
        shutil.rmtree(context)

    def new_volume(self):
        data = self.folder / "data"
        shutil.rmtree(data, ignore_errors=True)
        data.mkdir()
        if self.as_user:
            os.chown(data, self.user, self.user)
        return data
