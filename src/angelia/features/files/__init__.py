"""Reading, writing, editing and searching files, in whatever environment the conversation has."""

from angelia.features.files.guidance import EXAMPLES, files_asked_about, files_here
from angelia.features.files.patch import patch
from angelia.features.files.read import read_file
from angelia.features.files.search import search_files
from angelia.features.files.write import write_file
from angelia.sdk import Plugin, TurnStarting


def register(plugin: Plugin) -> None:
    plugin.tools(read_file, write_file, patch, search_files, toolset="file")
    plugin.examples(*EXAMPLES)
    plugin.hook(TurnStarting, files_here)
    plugin.hook(TurnStarting, files_asked_about)
