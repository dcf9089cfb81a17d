"""Tools that a model may call before it answers."""

from mmrl.config.schema import TurnSettings
from mmrl.errors import UserError, suggestion
from mmrl.plugins import users_class, with_options
from mmrl.tools.base import Tool
from mmrl.tools.frames import MoreFrames
from mmrl.tools.search import Search
from mmrl.tools.zoom import Zoom

TOOLS: dict[str, type[Tool]] = {tool.name: tool for tool in (Zoom, MoreFrames, Search)}


def load_tools(settings: TurnSettings) -> dict[str, Tool]:
    """The configured tools, by the names that the model calls them."""
    tools: dict[str, Tool] = {}
    for given in settings.tools:
        cls = TOOLS.get(given) or users_class(given, Tool, TOOLS)
        name = getattr(cls, "name", None)
        if not isinstance(name, str) or name in tools:
            raise UserError(f"tool {given} needs a 'name' of its own")
        tools[name] = with_options(cls, settings.tool_options.get(name, {}), f"tool {name}")
    for name in sorted(settings.tool_options.keys() - tools.keys()):
        if name not in TOOLS:
            raise UserError(f"rollout.tool_options: no tool is named '{name}'. {suggestion(name, tools)}")
        # A built-in tool's options may stay while it is switched off for a comparison.
        with_options(TOOLS[name], settings.tool_options[name], f"tool {name}")
    return tools
