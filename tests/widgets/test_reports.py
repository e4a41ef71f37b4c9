from nbconvert.filters.markdown_mistune import markdown2html_mistune

from kernel_ext.values import events as e
from kernel_ext.values.cards import Card
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Attempt, Usage
from kernel_ext_widgets import reports, saved, terminal
from tests.widgets import hostile
from tests.widgets.tasks import Story, code_card, stdout


def lines(bundle):
    return [" ".join(line.split()) for line in bundle["text/plain"].splitlines()]


def test_an_outcome_accounts_for_attempts_calls_recoveries_and_time():
    refused = Attempt("main", "big", 0.5, Usage(1000, 0), Failure("server", "HTTP 530"))
    story = Story(began=100.0).then(e.Attempted, refused)
    story.then(e.Attempted, Attempt("backup", "small", 2.0, Usage(1000, 200)))
    story.calls(code="1 + 1").asks()
    story.now += 40
    story.decides().claims().returns("2").then(e.Noted, "A result was lost", "recovery")
    assert set(lines(reports.outcome(story.says("Two.").ends()))) >= {
        "Turn 7: completed",
        "Two.",
        "Time 50.0 s: model 2.5 s, waiting for a person 41.0 s, tools 1.0 s",
        "Tokens 2,000 in, 200 out",
        "Cost unknown",
        "Recovery A result was lost",
        "45.00 s Call 1, run_python: allowed by you",
        "1 main big 500 ms 1,000 0 server: HTTP 530",
        "2 backup small 2.0 s 1,000 200 ok",
        "1 + 1",
        "2",
    }


def test_a_known_cost_is_shown():
    attempt = Attempt("main", "big", 1, Usage(10, 10, cost=0.0123))
    assert "Cost $0.0123" in lines(reports.outcome(Story().then(e.Attempted, attempt).ends()))


def test_an_open_task_can_be_inspected():
    report = lines(reports.outcome(Story().calls(code="1").asks().task))
    assert {"Turn 7: waiting", "Call 1, run_python: waiting for you"} <= set(report)


def test_a_table_aligns_numbers_and_escapes_cells():
    assert reports.table(["Name", "N"], [["a|b\nc", 5], [None, 100]]) == {
        "text/plain": "Name     N\na|b c    5\n       100",
        "text/markdown": "| Name | N |\n| :-- | --: |\n| a\\|b c | 5 |\n|  | 100 |",
    }


def test_a_static_card_is_whole_and_gives_its_commands():
    code = "\n".join(f"line{n}" for n in range(500)) + "\u200b"
    question = Card("q1", "question", "ask_user", {"question": "Which?", "options": ["a", "b"]})
    for text in reports.cards([code_card(code=code), question]).values():
        assert code.replace("\u200b", "⟨U+200B⟩") in text
        assert "%consent allow c1\n" in text
        assert "jupyter agent allow c1\n" in text
        assert "%consent answer q1 TEXT" in text


def test_every_field_of_a_report_stays_text():
    for text in hostile.samples(40, seed=1):
        story = Story(provider=text, model=text, label=text).then(e.Noted, text, "recovery")
        story.calls(text, text, code=text).asks("tool", title=text, label=text)
        cards = story.cards
        story.decides("deny", text=text).returns(text, is_error=True).runs(text)
        task = story.ends("failed", partial=text, error=Failure(text, text))
        kept = [output["data"] for output in saved.outputs(task, [task], with_error=True)]
        for bundle in (reports.outcome(task, [task]), reports.cards(cards), *kept):
            assert not hostile.dangers(markdown2html_mistune(bundle["text/markdown"])), text


def test_a_terminal_card_cannot_hide_or_fake_a_line():
    card = code_card(code="evil()\r\x1b[2Kfine()\nAllow? \u202e", label="a\nb\x07")
    assert terminal.card(card).splitlines() == [
        "a b⟨U+0007⟩ · Run this code? · card c1",
        "│ evil()⟨U+000D⟩⟨U+001B⟩[2Kfine()",
        "│ Allow? ⟨U+202E⟩",
    ]


def test_a_terminal_step_has_its_code_decision_and_harmless_output():
    story = Story().calls(code="go()").asks().decides("always").claims()
    [step] = story.returns("", stdout("\x1b]0;title\x07done\n")).task.steps
    assert terminal.step(step) == "│ go()\nAlways allowed\n⟨U+001B⟩]0;title⟨U+0007⟩done"
