from kernel_ext.testing import run_python


def test_a_click_runs_the_code(kernel, model):
    model.add(run_python("x = 6 * 7"), "It is 42.")
    run = kernel.start("%%agent --var o\nWhat?")
    kernel.click("Allow")
    run.wait()
    print(run.text)
    assert run.status == "ok"
    print(kernel.run("%outcome").text, kernel.run("%session").text, kernel.run("%provider").text)
    assert kernel.value("x") == 42
