"""The container that a worker's Ray runs in, started with the commands that Ray would use."""

import json
from collections.abc import Sequence
from contextlib import suppress
from shlex import quote
from typing import Any, Final

from tidegate.providers.spec import Docker
from tidegate.providers.ssh.connection import COMMAND_TIMEOUT_S, Connection
from tidegate.providers.ssh.files import staging_directory
from tidegate.providers.ssh.shell import in_login_shell

OBJECT_STORE_SHARE: Final = 0.3
SHM_MARGIN: Final = 1.1
MAX_SHM_BYTES: Final = 200 * 10**9


class Container:
    """Like Ray, this leaves image, name and options unquoted: users put `$VARIABLES` in them."""

    def __init__(self, link: Connection, docker: Docker, cluster: str, mounts: Sequence[str]) -> None:
        self._link, self._docker, self._cluster, self._mounts = link, docker, cluster, mounts
        self._engine = "podman" if docker.use_podman else "docker"
        self._name = docker.container_name
        self._home = ""

    async def is_as_wanted(self) -> bool:
        """Whether it runs, with this image and every mount."""
        if await self._inspect(".State.Running", self._name) is not True:
            return False
        image = await self._inspect(".Config.Image", self._name)
        have = {mount["Destination"].strip("/") for mount in await self._inspect(".Mounts", self._name) or ()}
        wanted = {(await self._expand_home(mount)).strip("/") for mount in self._mounts}
        return wanted <= have and ("$" in self._docker.image or self._docker.image in str(image))

    async def start(self) -> None:
        """Pull the image and run it, in place of any container of that name."""
        engine, image = self._engine, self._docker.image
        unless_present = (
            "" if self._docker.pull_before_run else f"{engine} image inspect {image} &>/dev/null || "
        )
        await self._link.shell(f"{unless_present}{engine} pull {image}", COMMAND_TIMEOUT_S)
        if await self._inspect(".State.Running", self._name) is not None:
            await self._link.shell(f"{engine} rm -f {self._name}")
        variables = dict(each.partition("=")[::2] for each in await self._inspect(".Config.Env", image) or ())
        home, staging = variables.get("HOME", "/root"), staging_directory(self._cluster)
        volumes = [f"-v {quote(f'{staging}/{to}:' + to.replace('~/', f'{home}/'))}" for to in self._mounts]
        options = [*self._docker.run_options, *await self._shm_size(), *await self._runtime()]
        words = [
            f"{engine} run --rm --name {self._name} -d -it",
            *volumes,
            "-e LC_ALL=C.UTF-8 -e LANG=C.UTF-8",
        ]
        await self._link.shell(" ".join([*words, *options, "--net=host", image, "bash"]), COMMAND_TIMEOUT_S)
        self._home = ""

    async def inside(self, command: str) -> str:
        """The host's command that runs this one in the container."""
        script = in_login_shell(await self._expand_home(command))
        return f"{self._engine} exec -it {self._name} /bin/bash -c {quote(script)}"

    async def _expand_home(self, text: str) -> str:
        if "~/" in text and not self._home:
            self._home = await self._link.query(f"{self._engine} exec {self._name} printenv HOME")
        return text.replace("~/", f"{self._home}/")

    async def _inspect(self, field: str, name: str) -> Any:
        """None where there is no such thing, or no engine yet."""
        answer = await self._link.query(
            f"{self._engine} inspect -f '{{{{json {field}}}}}' {name} 2>/dev/null"
        )
        with suppress(ValueError):
            return json.loads(answer)
        return None

    async def _shm_size(self) -> list[str]:
        if self._docker.disable_shm_size_detection or any(
            "--shm-size" in o for o in self._docker.run_options
        ):
            return []
        match (await self._link.query("grep MemAvailable /proc/meminfo")).split():
            case [_, kibibytes, "kB"] if kibibytes.isdecimal():
                size = min(int(kibibytes) * 1024 * OBJECT_STORE_SHARE * SHM_MARGIN, MAX_SHM_BYTES)
                return [f"--shm-size={int(size)}b"]
        return []

    async def _runtime(self) -> list[str]:
        if self._docker.disable_automatic_runtime_detection:
            return []
        offered = f"{self._engine} info -f '{{{{.Runtimes}}}}' | grep -q nvidia-container-runtime"
        answer = await self._link.query(f"{offered} && nvidia-smi >&2 && echo works")
        return ["--runtime=nvidia"] if answer == "works" else []
