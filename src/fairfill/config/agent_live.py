"""The agent's config in force. A bad change leaves the last good one, also across a restart."""

import logging
from contextlib import suppress
from pathlib import Path

from fairfill.config.agent import AgentConfig, parse_agent_config
from fairfill.config.agent_document import DEFAULTS, Fields
from fairfill.config.problems import ConfigError, read_file
from fairfill.model.colocation import ControlState, ControlStatus

log = logging.getLogger(__name__)

NOTHING_SET = b'{"globalConfig": {}}'


class LiveAgentConfig:
    def __init__(self, state: Path, defaults: Fields = DEFAULTS) -> None:
        self.current: AgentConfig | None = None  # Until there has been a good one.
        self.error = self._name = ""
        self._kept = state / "last-good-config"
        self._defaults = defaults
        self._offered: bytes | None = None
        self._glimpsed: bytes | None = None

    @property
    def status(self) -> ControlStatus:
        if not self.error:
            return ControlStatus("config", ControlState.ENFORCED, self._name)
        meanwhile = "the last good one is in force" if self.current else "the node is left alone"
        fix = f"mend it, and try it with `fairfill check`; until then {meanwhile}"
        return ControlStatus("config", ControlState.FAILED, self.error.replace("\n", "; ")[:2000], fix)

    def offer(self, text: bytes, name: str) -> bool:
        """Whether the text was new."""
        self._name = name
        if text == self._offered:
            return False
        self._offered = text
        try:
            self.current, self.error = parse_agent_config(text, name, self._defaults), ""
        except ConfigError as error:
            self._refuse(error)
            return True
        log.info("The agent's config in force is %s", name)
        for warning in self.current.warnings:
            log.warning("%s", warning)
        with suppress(OSError):
            draft = self._kept.with_suffix(".new")  # Half a config can be valid.
            draft.write_bytes(text)
            draft.replace(self._kept)
        return True

    def open(self, path: Path) -> None:
        """At start somebody is there to read an error, so a bad file is one."""
        text = read_file(path)
        parse_agent_config(text, str(path), self._defaults)
        self.offer(text, str(path))

    def poll(self, path: Path) -> bool:
        """Take the file once it has read the same twice, since half of one can be valid."""
        if path.exists() and not path.is_file():
            return False  # A pipe can be read only once.
        try:
            text = read_file(path)
        except ConfigError as error:
            self._offered = None
            self._refuse(error)
            return False
        steady, self._glimpsed = text == self._glimpsed, text
        return steady and self.offer(text, str(path))

    def _refuse(self, error: ConfigError) -> None:
        if str(error) != self.error:
            log.error("The agent's config stays as it was, because the change was refused:\n%s", error)
        self.error = str(error)
        if self.current is None:
            with suppress(ConfigError):
                self.current = parse_agent_config(read_file(self._kept), str(self._kept), self._defaults)
