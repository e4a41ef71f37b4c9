"""What work takes from the kernel that asked for it."""

from kernel_ext.values.base import Json, Value
from kernel_ext.values.messages import ToolSpec

# The host adds this to `Environment.variables`. Every process that it starts must inherit it:
# that is how they are all found again, at a stop or after a crash.
OWNER_VARIABLE = "KERNEL_EXT_OWNER"


class Process(Value, frozen=True):
    """One life of one process. A restarted kernel is another."""

    pid: int
    born: float


class UserTool(Value, frozen=True):
    """A function that `@kernel_ext.tool` offers from the user's kernel."""

    spec: ToolSpec
    consent: bool = True


class Environment(Value, frozen=True):
    """It holds keys, so it lives in memory only and is never journalled."""

    folder: str  # the working folder, where relative paths start
    python: str
    variables: dict[str, str] = {}
    settings: dict[str, Json] = {}  # see `Settings.of`
    tools: tuple[UserTool, ...] = ()
    instructions: str = ""  # from AGENTS.md
    notebook_folder: str = ""  # what may be read with no card; by default `folder`
    import_path: tuple[str, ...] = ()
    secrets: dict[str, str] = {}  # the Python variables that hold one

    def __repr__(self) -> str:
        return f"Environment(folder={self.folder!r}, python={self.python!r})"
