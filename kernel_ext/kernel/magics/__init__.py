"""The magics, and putting them into a shell."""

from collections.abc import Callable
from typing import Any

from IPython.core.error import TryNext
from IPython.core.magic import no_var_expand

from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.magics.agent import AgentMagic, DelegateMagic
from kernel_ext.kernel.magics.base import Magic
from kernel_ext.kernel.magics.consent import ConsentMagic
from kernel_ext.kernel.magics.literal import keep_literal
from kernel_ext.kernel.magics.outcome import OutcomeMagic
from kernel_ext.kernel.magics.provider import ProviderMagic
from kernel_ext.kernel.magics.session import SessionMagic

MAGICS = (AgentMagic, DelegateMagic, ProviderMagic, ConsentMagic, OutcomeMagic, SessionMagic)


def register(extension: Extension) -> None:
    shell, undo = extension.shell, extension.undo
    manager: Any = shell.magics_manager
    for magic in (kind(extension) for kind in MAGICS):
        for form in magic.forms:
            manager.register_function(_function(magic), form, magic.name)
            undo.callback(manager.magics[form].pop, magic.name, None)
            typed = ("%%" if form == "cell" else "%") + magic.name
            shell.set_hook("complete_command", _completer(magic), str_key=typed)
            undo.callback(shell.strdispatchers["complete_command"].strs.pop, typed, None)
        undo.callback(delattr, manager.user_magics, magic.name)
    shell.input_transformers_cleanup.insert(0, keep_literal)
    undo.callback(shell.input_transformers_cleanup.remove, keep_literal)


def _function(magic: Magic) -> Callable[..., object]:
    def run(line: str, cell: str | None = None) -> object:
        return magic.run(line, cell)

    run.__doc__, run.__name__ = magic.__doc__, magic.name
    unexpanded: Callable[..., object] = no_var_expand(run)
    return unexpanded


def _completer(magic: Magic) -> Callable[[object, Any], list[str]]:
    def complete(shell: object, event: Any) -> list[str]:
        words = event.text_until_cursor.rpartition("\n")[2].split(" ")
        before = [word for word in words[1:-1] if word]
        found = [word for word in magic.complete(before) if word.startswith(words[-1])]
        if not found or len(words) < 2:
            raise TryNext
        return found

    return complete
