"""Why a notebook gets text and prompts, where others get widgets."""

from typing import NamedTuple

from kernel_ext.kernel.cell import Cell


class Obstacle(NamedTuple):
    why: str
    remedy: str = ""


# Colab draws widgets with code of its own, in a sandbox, and a card that failed there would hang.
_COLAB = Obstacle("In Colab, cards are text prompts: their buttons have not been tried there.")
_OLD_WIDGETS = Obstacle(
    "JupyterLab 4 cannot draw the widgets of ipywidgets 7, so cards are text prompts.",
    'For buttons, run `%pip install "ipywidgets>=8.1"` and restart the kernel.',
)
NO_WIDGETS = Obstacle(
    "This page cannot draw widgets, so cards are text prompts.",
    "For buttons, run `pip install jupyterlab_widgets` where the Jupyter server is installed, "
    "and reload the page.",
)


def obstacle_for(cell: Cell, why_no_clicks: str = "") -> Obstacle | None:
    """What is known before any widget is made. `NO_WIDGETS` is found out by trying."""
    if cell.is_in_colab:
        return _COLAB
    if why_no_clicks:
        return Obstacle(
            "Buttons cannot work while a cell waits in this version of ipykernel "
            f"({why_no_clicks}), so cards are text prompts. Interrupt the kernel to stop."
        )
    if cell.is_in_lab:
        import ipywidgets

        return _OLD_WIDGETS if ipywidgets.__version__.startswith("7.") else None
    return None
