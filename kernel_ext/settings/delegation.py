"""Settings for delegation runs and their watchdog."""

from traitlets import Float, Int, Unicode

from kernel_ext.settings.base import Section


class Delegation(Section):
    """Limits on runs and their children, and where the children's kernels run."""

    parallel = Int(4, min=1, help="Children of one run at a time, without `--parallel`.")
    max_kernels = Int(16, min=1, help="Children at a time, over all the runs of the host.")
    max_items = Int(10_000, min=1, help="The most children that one run may have.")
    max_bytes = Int(
        60_000_000,
        min=1,
        help="The most that each of these may take when pickled: all `--map` items together, "
        "all `--share` values together, and one child's `result`.",
    )
    child_seconds = Float(
        3600, min=0, help="How long a child may work, without `--timeout`. 0 is no limit."
    )
    child_tokens = Int(
        1_000_000, min=0, help="Tokens after which a child is stopped. 0 is no limit."
    )
    check_retries = Int(
        2, min=0, help="How often a `result` that fails `--check` is sent back to its child."
    )
    start_seconds = Float(120, min=0, help="How long a child's kernel may take to start.")
    stop_seconds = Float(
        5, min=0, help="How long a child's kernel may take to exit before it is killed."
    )
    server_url = Unicode(
        "",
        help="A Jupyter Server or gateway for the children's kernels. If empty, they run locally.",
    )
    server_token_env = Unicode(
        "", help="The environment variable that holds the token for `server_url`."
    )


class Watchdog(Section):
    """The check that recovers work which is lost or stuck."""

    check_seconds = Float(3, min=0.01, help="How often unfinished runs are checked.")
    stall_seconds = Float(300, min=0, help="How long a child may make no progress. 0 is no limit.")
    quick_seconds = Float(
        25, min=0, help="How long a quick tool, such as `inspect` or a file tool, may take."
    )
    birth_seconds = Float(
        30, min=0, help="How long a run may have no child working or waiting for a kernel."
    )
    max_recoveries = Int(
        3, min=0, help="How many lost results one turn may recover. One more fails the turn."
    )
