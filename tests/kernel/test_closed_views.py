"""What a kernel keeps of the live views that it has closed."""

import weakref

from kernel_ext.kernel.display.revival import ClosedViews
from kernel_ext_widgets.actions import Actions


def test_the_oldest_let_go_of_their_cells():
    views, held = ClosedViews(None, lambda: None), []
    for task in range(1500):
        actions = Actions(*[print] * 5, stops_running_code=True)
        views.add(f"view-{task}", task, actions)
        held.append(weakref.ref(actions))
    assert [task for task, each in enumerate(held) if each()] == list(range(500, 1500))
