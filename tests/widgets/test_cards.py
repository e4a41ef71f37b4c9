import dataclasses

import ipywidgets
import pytest

from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError
from kernel_ext_widgets.cards import CardsView
from tests.widgets import hostile
from tests.widgets.tasks import code_card

QUESTION = Card("q", "question", "ask_user", {"question": "Which?", "options": ["a", "b\u200b"]})
TOOL = Card("t", "tool", "git__log", {"n": 3})


@pytest.fixture
def show(front):
    view = CardsView(front.actions)

    def show(*cards):
        view.show(cards)
        return view

    return show


def type_in(front, view, kind, text):
    front.widgets(view, kind)[0].set_state({"value": text})


@pytest.mark.parametrize(
    ("label", "decision"), [("Allow", "allow"), ("Always allow", "always"), ("Deny", "deny")]
)
def test_each_button_gives_its_answer(front, show, label, decision):
    view = show(code_card())
    assert "jupyter agent allow c1" in front.text(view)
    front.click(view, label)
    shown = None if decision == "deny" else {"code": "print(1)"}
    assert front.answers == [("c1", Answer(decision, arguments=shown))]


def test_an_edit_is_shown_checked_for_rebinding_and_sent(front, show):
    view = show(code_card(code="df = 1"))
    assert "Rebinds df." in front.text(view)
    type_in(front, view, ipywidgets.Textarea, "x = 2")
    assert "x = 2" in front.text(view)
    assert "Rebinds x." in front.text(view)
    front.click(view, "Allow")
    assert front.answers == [("c1", Answer("allow", arguments={"code": "x = 2"}))]


def test_a_click_that_overtakes_an_edit_waits_for_it(front, show):
    view = show(code_card())
    [editor] = front.widgets(view, ipywidgets.Textarea)
    editor.set_state({"value": "first()"})
    front.widgets(view, ipywidgets.Button)[0].set_state({"value": True})
    assert (front.edits, front.answers) == ([("c1", "first()")], [])
    editor.set_state({"value": "last()", "first": True})
    assert front.answers == [("c1", Answer("allow", arguments={"code": "last()"}))]


def test_a_childs_code_rebinds_nothing_in_the_notebook(front, show):
    assert "Rebinds" not in front.text(show(code_card(code="df = 1", label="a.csv")))


def test_a_denial_carries_its_reason(front, show):
    view = show(code_card())
    type_in(front, view, ipywidgets.Text, "too slow")
    front.click(view, "Deny")
    assert front.answers == [("c1", Answer("deny", "too slow"))]


def test_long_code_is_whole_and_invisible_characters_are_spelled_out(front, show):
    code = "".join(f"a{n} = {n}\n" for n in range(5000))
    text = front.text(show(code_card(code=code + "#\u202e\rb\u200b")))
    assert code + "#⟨U+202E⟩⟨U+000D⟩b⟨U+200B⟩" in text
    assert "invisible characters" in text


def test_a_guarded_card_shows_its_diff_and_cannot_be_allowed_for_always(front, show):
    view = show(Card("e", "edit", "edit_file", {}, detail="-old\n+new\n", guarded=True))
    assert front.labels(view) == ["Allow", "Deny"]
    assert "<i class=minus>-old</i>" in front.html(view)


@pytest.mark.parametrize("broken", ['{"n": ', "[5]"])
def test_broken_tool_arguments_are_refused_and_can_be_mended(front, show, broken):
    view = show(TOOL)
    type_in(front, view, ipywidgets.Textarea, broken)
    front.click(view, "Allow")
    assert "JSON" in front.text(view)
    type_in(front, view, ipywidgets.Textarea, '{"n": 5}')
    front.click(view, "Allow")
    assert front.answers == [("t", Answer("allow", arguments={"n": 5}))]


def test_a_question_takes_an_option_or_typed_text_but_not_nothing(front, show):
    view = show(QUESTION)
    front.click(view, "Send")
    assert "Type an answer" in front.text(view)
    type_in(front, view, ipywidgets.Text, "neither")
    front.click(view, "Send")
    front.click(view, "b⟨U+200B⟩")
    assert [answer.text for _, answer in front.answers] == ["neither", "b\u200b"]


def test_a_refused_answer_is_explained_on_the_card(front):
    def refuse(card, answer):
        raise AgentError("That card was answered <already>.")

    view = CardsView(dataclasses.replace(front.actions, answer=refuse))
    view.show([code_card()])
    front.click(view, "Allow")
    assert "answered <already>" in front.text(view)


def test_hundreds_of_cards_are_one_for_each_tool_with_a_pager(front, show):
    cards = [code_card(f"c{n}", label=f"child {n}") for n in range(300)]
    view = show(*cards, TOOL)
    assert front.labels(view).count("Allow") == 2
    assert len(front.open) < 60
    assert "1 of 300" in front.text(view)
    front.click(view, "Previous")
    assert "child 299" in front.text(view)
    front.click(view, "Allow")
    assert front.answers == [("c299", Answer("allow", arguments={"code": "print(1)"}))]


def test_an_edit_outlasts_other_cards_coming_going_and_paging(front, show):
    mine = code_card("mine")
    view = show(TOOL, mine)
    type_in(front, view, ipywidgets.Textarea, "{}")
    [editor] = front.widgets(show(mine), ipywidgets.Textarea)
    editor.set_state({"value": "edited()"})
    show(code_card("other"), mine, QUESTION)
    assert front.widgets(view, ipywidgets.Textarea) == [editor]
    front.click(view, "Next")
    front.click(view, "Next")
    front.click(view, "Allow")
    assert front.answers == [("mine", Answer("allow", arguments={"code": "edited()"}))]
    view.close()
    assert not front.open


def test_every_field_of_a_card_stays_text(front, show):
    for number, text in enumerate(hostile.PAYLOADS[:11]):
        arguments = {"code": text, "question": text, "options": [text]}
        cards = [
            Card(f"{kind}{number}{n}{text}", kind, kind + text, arguments, text, text, label=text)
            for kind in ("code", "edit", "read", "tool", "question")
            for n in range(2)
        ]
        assert not hostile.dangers(front.html(show(*cards)))
