"""What a task takes from the kernel that asked for it."""

from kernel_ext.values.base import Json, Value
from kernel_ext.values.messages import ToolSpec

# The host adds this to `Environment.variables`. Every process that it starts must inherit it:
# that is how they are all found again, at a stop or after a crash.
OWNER_VARIABLE = "KERNEL_EXT_OWNER"
# The same for one outside agent. Its MCP server tells the host by this whose calls it passes on.
AGENT_VARIABLE = "KERNEL_EXT_AGENT"
# The id of the run that a child's kernel belongs to, which pays for what that kernel's code asks.
RUN_VARIABLE = "KERNEL_EXT_RUN"


class Process(Value, frozen=True, rename={"began_at": "born"}):
    """A process, told apart from a later one with the same pid by its start time."""

    pid: int
    began_at: float  # the start time, in seconds since the epoch


class UserTool(Value, frozen=True):
    """A function that `@kernel_ext.tool` offers from the user's kernel."""

    spec: ToolSpec
    consent: bool = True


class Environment(Value, frozen=True):
    """The asking kernel's variables, folder and settings. It holds keys, so is never journalled."""

    folder: str  # the working folder, where relative paths start
    python: str
    variables: dict[str, str] = {}
    settings: dict[str, Json] = {}  # see `Settings.of`
    tools: tuple[UserTool, ...] = ()
    instructions: str = ""  # from AGENTS.md
    notebook_folder: str = ""  # what may be read with no card; by default `folder`
    import_path: tuple[str, ...] = ()
    secrets: dict[str, str] = {}  # the Python variables that hold a secret, by name

    def __repr__(self) -> str:
        return f"Environment(folder={self.folder!r}, python={self.python!r})"
