"""Runs Stirrup inside the task's sandbox."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from stirrup import Agent
from stirrup.clients.chat_completions_client import ChatCompletionsClient
from stirrup.tools.code_backends.local import LocalCodeExecToolProvider
from stirrup.tools.mcp import MCPConfig, MCPToolProvider
from stirrup.tools.view_image import ViewImageToolProvider


class InPlace(LocalCodeExecToolProvider):
    """Works in the task's folder, with no fence of its own: the sandbox is the fence."""

    async def __aenter__(self) -> Any:
        self._temp_dir = Path.cwd()
        return self.get_code_exec_tool()

    async def __aexit__(self, *_: object) -> None:
        pass

    def _check_absolute_paths(self, *_: object) -> None:
        pass

    def _resolve_and_validate_path(self, path: str) -> Path:
        return Path(path).absolute()


async def main(settings: dict[str, Any]) -> int:
    client = ChatCompletionsClient(
        settings["model"],
        settings["max_tokens"],
        context_window_tokens=settings["context_window"],
        base_url=f"{settings['url']}/v1",
        api_key=settings["token"],
        timeout=86_400,
    )
    shell = InPlace(shell_timeout=int(settings["options"].get("command_timeout", 300)))
    tools = [shell, ViewImageToolProvider()]
    if servers := settings["mcp_servers"]:
        tools.append(MCPToolProvider(MCPConfig.model_validate({"mcpServers": servers})))
    agent = Agent(
        client,
        "agent",
        max_turns=int(settings["options"]["max_turns"]),
        system_prompt=settings["system"] or None,
        tools=tools,
    )
    skills = settings["skills_dir"] or None
    async with agent.session(skills_dir=skills, cache_on_interrupt=False) as session:
        finish, _, _ = await session.run(Path(settings["prompt_file"]).read_text())
    if finish is None:
        return settings["step_limit_status"]
    Path(settings["reply_file"]).write_text(finish.reason)
    return 0


sys.exit(asyncio.run(main(json.loads(Path(sys.argv[1]).read_text()))))
