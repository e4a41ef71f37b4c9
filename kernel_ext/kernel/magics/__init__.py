"""The magics, and putting them into a shell."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from IPython.core.magic import no_var_expand

from kernel_ext.kernel.compat.inbox import watch_arrivals
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.following.queue import QueuedMagics, QueueWatcher
from kernel_ext.kernel.magics.agent import AgentMagic, DelegateMagic
from kernel_ext.kernel.magics.base import Magic, Subcommands
from kernel_ext.kernel.magics.consent import ConsentMagic
from kernel_ext.kernel.magics.literal import keep_literal
from kernel_ext.kernel.magics.outcome import OutcomeMagic
from kernel_ext.kernel.magics.provider import ProviderMagic
from kernel_ext.kernel.magics.session import SessionMagic
from kernel_ext.values.base import Json

MAGICS = (AgentMagic, DelegateMagic, ProviderMagic, ConsentMagic, OutcomeMagic, SessionMagic)


def register(extension: Extension) -> None:
    shell, undo = extension.shell, extension.undo
    manager: Any = shell.magics_manager
    magics = [kind(extension) for kind in MAGICS]
    for magic in magics:
        for form in magic.forms:
            manager.register_function(_function(magic), form, magic.name)
            undo.callback(manager.magics[form].pop, magic.name, None)
        undo.callback(delattr, manager.user_magics, magic.name)
    queued: QueuedMagics = {m.name: m.run_queued for m in magics if isinstance(m, Subcommands)}
    watcher = QueueWatcher(extension.client, extension.follower, extension.early, queued)
    undo.enter_context(watch_arrivals(getattr(shell, "kernel", None), watcher.notice))
    completer = cast(Any, shell).Completer
    matchers, matcher = completer.custom_matchers, _matcher(magics, completer)
    matchers.append(matcher)
    undo.callback(matchers.remove, matcher)
    shell.input_transformers_cleanup.insert(0, keep_literal)
    undo.callback(shell.input_transformers_cleanup.remove, keep_literal)


def _function(magic: Magic) -> Callable[..., object]:
    def run(line: str, cell: str | None = None) -> object:
        magic.extension.info.reread_settings()
        return magic.run(line, cell)

    run.__doc__, run.__name__ = magic.__doc__, magic.name
    unexpanded: Callable[..., object] = no_var_expand(run)
    return unexpanded


def _matcher(magics: Sequence[Magic], completer: Any) -> Callable[[Any], Json | list[str]]:
    by_name = {magic.name: magic for magic in magics}

    def endings(token: str) -> list[str]:
        first, *words = completer.text_until_cursor.lstrip().split(" ")
        magic = by_name.get(first.lstrip("%")) if first.startswith("%") and words else None
        if magic is None or first == "%agent":
            return []
        offered = magic.complete([word for word in words[:-1] if word])
        kept = len(words[-1]) - len(token)  # IPython's token ends at a colon, too
        return [word[kept:] for word in offered if word.startswith(words[-1])]

    def match(context: Any) -> Json | list[str]:
        if isinstance(context, str):  # IPython before 8.6 gives the token alone
            return endings(context)
        from IPython.core.completer import SimpleCompletion

        found = [SimpleCompletion(ending) for ending in endings(context.token)]
        return {"completions": found, "suppress": bool(found)}

    match.matcher_api_version = 2  # type: ignore[attr-defined]
    return match
