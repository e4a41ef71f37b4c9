"""The choices that an agent offers for a session. The protocol has an older and a newer way."""

from typing import Literal, NamedTuple

from kernel_ext.acp.process import AgentProcess
from kernel_ext.values.base import Json, dig

Category = Literal["model", "mode"]


class Choice(NamedTuple):
    category: Category
    current: str = ""
    offered: tuple[str, ...] = ()
    config_id: str = ""  # if it is offered in the newer way

    @classmethod
    def of(cls, category: Category, opened: Json) -> "Choice":
        """`opened` is the agent's answer to `session/new` or `session/load`."""
        for option in opened.get("configOptions") or ():
            if category in (dig(option, "category"), dig(option, "id")):
                groups = (dig(each, "options") or [each] for each in option.get("options") or ())
                values = tuple(str(dig(each, "value")) for group in groups for each in group)
                return cls(category, str(option.get("currentValue")), values, str(option.get("id")))
        older, name = opened.get(f"{category}s"), category.title()
        listed = dig(older, f"available{name}s") or ()
        values = tuple(str(dig(each, "modelId") or dig(each, "id")) for each in listed)
        return cls(category, str(dig(older, f"current{name}Id") or ""), values)

    async def set(self, process: AgentProcess, session: str, value: str) -> None:
        if value == self.current:
            return
        if self.config_id:
            method, given = "set_config_option", {"configId": self.config_id, "value": value}
        else:
            method, given = f"set_{self.category}", {f"{self.category}Id": value}
        await process.request(f"session/{method}", sessionId=session, **given)
